//! What the callers saw. Times are in microseconds, on the machine's one clock.

/// No two writes have the same value, so a value names its write. Zero stands for an absent key.
pub type Value = u64;

#[derive(Debug, Default)]
pub struct History {
    pub calls: Vec<Call>,
    /// Each goes on until it has reached `last`.
    pub watches: Vec<Vec<Sight>>,
    /// A write made after all the others had ended.
    pub last: Put,
    pub holds: Vec<Hold>,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub key: u8,
    pub request: Request,
    pub ending: Ending,
    pub start: u64,
    pub end: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Request {
    Get,
    Put(Value),
    Swap { old: Value, new: Value },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Read(Put),
    /// With its revision.
    Committed(u64),
    ConditionFailed,
    /// Not applied, and never will be.
    Refused,
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Put {
    pub revision: u64,
    pub key: u8,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Sight {
    /// The keys at a revision, at the start or after a resync.
    Contents(u64, Vec<Put>),
    Change(Put),
}

/// From when a guard was given, to when it was released or the time that it had last promised ran out.
#[derive(Clone, Debug)]
pub struct Hold {
    pub fence: u64,
    pub start: u64,
    pub end: u64,
    pub was_lost: bool,
}

impl Request {
    pub fn value(self) -> Option<Value> {
        match self {
            Self::Get => None,
            Self::Put(new) | Self::Swap { new, .. } => Some(new),
        }
    }
}

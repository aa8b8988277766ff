//! Counters and identities.

use super::encoding::{Text, Token, number, record};
use std::fmt;

number! {
    /// Counts elections. A term has at most one master.
    pub struct Term(u64);
    /// Counts publications.
    pub struct Version(u64);
    /// Counts transactions. It only grows, so it also serves as a fence. Zero means "absent".
    pub struct Revision(u64);
    /// Names a member. A server keeps its id across restarts; a client draws one when it starts.
    pub struct NodeId(Token);
    /// Names a lease: the revision that created it.
    pub struct LeaseId(u64);
}

record! {
    /// Names one published state. Positions are ordered by term, then by version. (0, 0) is "no state".
    #[derive(Copy, Default, Eq, PartialOrd, Ord, Hash)]
    pub struct Position {
        pub term: Term,
        pub version: Version,
    }

    /// Says which state this is.
    #[derive(Copy, Default, Eq)]
    pub struct Stamp {
        pub position: Position,
        /// The last transaction in it.
        pub revision: Revision,
        /// A digest of all its contents.
        pub hash: Token,
    }

    /// Names one cluster's history.
    #[derive(Copy, Default, Eq, PartialOrd, Ord, Hash)]
    pub struct Uuid {
        pub high: Token,
        pub low: Token,
    }

    /// Which cluster this is.
    #[derive(Default)]
    pub struct Identity {
        pub name: Text,
        pub uuid: Uuid,
        /// The UUIDs of the clusters that this one was restored or recovered from. Their clients may carry on here.
        pub predecessors: Vec<Uuid>,
    }
}

impl Revision {
    /// The revision as a number.
    pub fn get(self) -> u64 {
        self.0
    }
}

impl LeaseId {
    /// Stands for the leases that a restored state can't know of. No one holds it, so it runs out.
    pub(crate) const QUARANTINE: Self = Self(0);

    /// The id as a number.
    pub fn get(self) -> u64 {
        self.0
    }
}

impl From<u64> for Revision {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

impl Position {
    pub fn is_none(self) -> bool {
        self == Self::default()
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "term {}, version {}", self.term, self.version)
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.high, self.low)
    }
}

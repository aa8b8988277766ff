//! The names of the files in a data directory.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Name {
    Node,
    /// The node file, while a new directory is set up.
    NewNode,
    Log(u64),
    Snapshot(u64),
}

impl Name {
    /// `None` for a file that is not ours.
    pub fn parse(text: &str) -> Option<Self> {
        let number = text.split_once('-').and_then(|(_, digits)| digits.parse().ok()).unwrap_or_default();
        let candidates = [Self::Node, Self::NewNode, Self::Log(number), Self::Snapshot(number)];
        candidates.into_iter().find(|name| name.to_string() == text)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node => f.write_str("node"),
            Self::NewNode => f.write_str("node.new"),
            Self::Log(number) => write!(f, "log-{number:010}"),
            Self::Snapshot(number) => write!(f, "snapshot-{number:010}"),
        }
    }
}

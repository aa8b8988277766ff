//! A value, and a key's contents. Each is one word wide, since the state's tree copies many of them for each write.

use super::encoding::{Encode, Malformed, Reader, Schema};
use super::{LeaseId, Revision};
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use triomphe::{Arc, ThinArc};

/// A value's bytes. Cloning shares them.
#[derive(Clone)]
pub struct Value(ThinArc<Header, u8>);

/// Room for the rest of an [`Entry`], so that a value becomes one without a copy. It means nothing to the value.
#[derive(Clone, Copy, Default, PartialEq)]
struct Header {
    revision: Revision,
    lease: Option<LeaseId>,
}

impl Default for Value {
    fn default() -> Self {
        Self::from(&[][..])
    }
}

impl Value {
    /// The bytes as text, if they are UTF-8.
    pub fn as_str(&self) -> Option<&str> {
        std::str::from_utf8(self).ok()
    }
}

impl std::ops::Deref for Value {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0.slice
    }
}

impl AsRef<[u8]> for Value {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<&[u8]> for Value {
    fn from(bytes: &[u8]) -> Self {
        Self(ThinArc::from_header_and_slice(Header::default(), bytes))
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.escape_ascii())
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self[..] == other[..]
    }
}

impl Eq for Value {}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        self[..].cmp(other)
    }
}

impl Hash for Value {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self[..].hash(hasher);
    }
}

/// A key's contents.
#[derive(Clone, Eq)]
pub struct Entry(Value);

mod layout {
    use super::{LeaseId, Revision, Value};

    crate::state::encoding::record! {
        /// A key's contents.
        pub struct Entry {
            /// The bytes that were put.
            pub value: Value,
            /// The revision of the last put.
            pub revision: Revision,
            /// The lease whose end deletes the key.
            pub lease: Option<LeaseId>,
        }
    }
}

impl Entry {
    /// Copies the bytes only if the value is shared.
    #[inline]
    pub fn new(mut value: Value, revision: Revision, lease: Option<LeaseId>) -> Self {
        let header = Header { revision, lease };
        match value.0.with_arc_mut(|shared| Arc::get_mut(shared).map(|own| *own.header_mut() = header)) {
            Some(()) => Self(value),
            None => Self(Value(ThinArc::from_header_and_slice(header, &value))),
        }
    }

    pub fn value(&self) -> &Value {
        &self.0
    }

    pub fn revision(&self) -> Revision {
        self.header().revision
    }

    pub fn lease(&self) -> Option<LeaseId> {
        self.header().lease
    }

    fn header(&self) -> &Header {
        &self.0.0.header.header
    }

    fn layout(&self) -> layout::Entry {
        layout::Entry { value: self.0.clone(), revision: self.revision(), lease: self.lease() }
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        (self.header(), self.value()) == (other.header(), other.value())
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.layout().fmt(f)
    }
}

impl Encode for Entry {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        self.layout().put(out);
    }

    #[inline]
    fn least_size(&self) -> usize {
        self.0.least_size()
    }

    #[inline]
    fn take(from: &mut Reader<'_>) -> Result<Self, Malformed> {
        Encode::take(from).map(|layout::Entry { value, revision, lease }| Self::new(value, revision, lease))
    }

    fn describe(schema: &mut Schema) -> String {
        layout::Entry::describe(schema)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    #[test]
    fn a_value_that_goes_into_a_second_entry_leaves_the_first_as_it_was() {
        let value = Value::from(&b"v"[..]);
        let place = value.as_ptr();
        let first = Entry::new(value, Revision(1), Some(LeaseId(7)));
        assert_eq!(first.value().as_ptr(), place, "an unshared value is not copied");

        let second = Entry::new(first.value().clone(), Revision(2), None);
        assert_eq!((first.revision(), first.lease()), (Revision(1), Some(LeaseId(7))));
        assert_eq!((second.revision(), second.lease()), (Revision(2), None));
        assert_ne!(first, second);
        assert_eq!(first.value().cmp(second.value()), Ordering::Equal);
        assert_eq!(HashSet::from([first.value(), second.value()]).len(), 1);
    }
}

//! A bounded reader that names what was wrong.

use super::Encode;
use std::fmt;

/// Decoded lists may take this many times the input's size in memory, and no more.
const MAX_EXPANSION: usize = 32;
/// The most items in one list.
const MAX_ITEMS: u64 = 1 << 18;

/// Bytes that are not what they should be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Malformed(Box<Fault>);

/// Boxed, so that the result of decoding a field fits in registers.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Fault {
    problem: &'static str,
    /// Field names, innermost first.
    path: Vec<&'static str>,
}

impl Malformed {
    #[cold]
    pub fn new(problem: &'static str) -> Self {
        Self(Box::new(Fault { problem, path: Vec::new() }))
    }

    #[cold]
    pub fn within(mut self, name: &'static str) -> Self {
        self.0.path.push(name);
        self
    }
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.problem)?;
        let mut separators = std::iter::once(" in ").chain(std::iter::repeat("."));
        self.0.path.iter().rev().try_for_each(|name| write!(f, "{}{name}", separators.next().unwrap_or_default()))
    }
}

pub struct Reader<'a> {
    rest: &'a [u8],
    memory_left: usize,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, memory_left: bytes.len().saturating_mul(MAX_EXPANSION).saturating_add(4096) }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    #[inline]
    pub fn bytes(&mut self, count: u64) -> Result<&'a [u8], Malformed> {
        let taken = usize::try_from(count).ok().and_then(|count| self.rest.split_off(..count));
        taken.ok_or_else(|| Malformed::new("the bytes end too soon"))
    }

    /// Bytes behind their length.
    #[inline]
    pub fn sized(&mut self) -> Result<&'a [u8], Malformed> {
        let length = u64::take(self)?;
        self.bytes(length)
    }

    /// The count of a list of `T`, checked before any memory is reserved for it.
    pub fn count<T>(&mut self) -> Result<usize, Malformed> {
        let count = u64::take(self)?;
        if count > MAX_ITEMS.min(self.rest.len() as u64) {
            return Err(Malformed::new("a list claims more items than fit"));
        }
        self.charge::<T>(count as usize)?;
        Ok(count as usize)
    }

    #[inline]
    pub(super) fn charge<T>(&mut self, count: usize) -> Result<(), Malformed> {
        let left = self.memory_left.checked_sub(count * size_of::<T>());
        self.memory_left = left.ok_or_else(|| Malformed::new("lists take too much memory for their size"))?;
        Ok(())
    }

    /// Reads a record, and skips any fields that a later version put at its end.
    #[inline]
    pub fn record<T>(
        &mut self,
        name: &'static str,
        fields: impl FnOnce(&mut Self) -> Result<T, Malformed>,
    ) -> Result<T, Malformed> {
        let inside = self.sized().map_err(|error| error.within(name))?;
        let after = std::mem::replace(&mut self.rest, inside);
        let record = fields(self).map_err(|error| error.within(name));
        self.rest = after;
        record
    }

    #[inline]
    pub fn field<T: Encode>(&mut self, name: &'static str) -> Result<T, Malformed> {
        T::take(self).map_err(|error| error.within(name))
    }
}

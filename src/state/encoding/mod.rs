//! The one binary encoding, shared by the state's hash, the wire and the log.
//!
//! `record!` and `union!` declare a type together with its layout, so a layout is written once. The spec's
//! layout page is generated from the same declarations.

mod declare;
mod primitives;
mod reader;
mod schema;

pub(crate) use declare::{fields, number, record, union};
pub use primitives::{Text, Token};
pub use reader::{Malformed, Reader};
pub use schema::{Field, Layout, Schema, Variant};

/// A value with a binary layout.
pub trait Encode: Sized {
    fn put(&self, out: &mut Vec<u8>);

    fn take(from: &mut Reader<'_>) -> Result<Self, Malformed>;

    /// Adds this type's layout to `schema`, and returns its name there.
    fn describe(schema: &mut Schema) -> String;

    /// Whether the value may be left off the end of a record. Adding an optional field then changes no old bytes.
    fn is_absent(&self) -> bool {
        false
    }

    /// A quick lower bound on its size in bytes. A record that leaves enough room for its length is not moved afterwards.
    fn least_size(&self) -> usize {
        0
    }

    fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(256);
        self.put(&mut out);
        out
    }

    fn from_bytes(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut from = Reader::new(bytes);
        let value = Self::take(&mut from)?;
        if from.is_empty() { Ok(value) } else { Err(Malformed::new("bytes are left over")) }
    }
}

/// Decodes values that stand one after another, with no count before them.
pub fn take_all<T: Encode>(bytes: &[u8]) -> Result<Vec<T>, Malformed> {
    let mut from = Reader::new(bytes);
    let mut values = Vec::new();
    while !from.is_empty() {
        from.charge::<T>(1)?;
        values.push(T::take(&mut from)?);
    }
    Ok(values)
}

/// Writes a record's fields behind their length in bytes.
pub struct RecordWriter<'a> {
    out: &'a mut Vec<u8>,
    length_at: usize,
    start: usize,
    end: usize,
}

impl<'a> RecordWriter<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>, least_size: usize) -> Self {
        let length_at = out.len();
        (least_size as u64).put(out);
        Self { length_at, start: out.len(), end: out.len(), out }
    }

    #[inline]
    pub fn field(mut self, value: &impl Encode) -> Self {
        value.put(self.out);
        if !value.is_absent() {
            self.end = self.out.len();
        }
        self
    }

    #[inline]
    pub fn finish(self) {
        let Self { out, length_at, start, end } = self;
        out.truncate(end);
        let mut at = length_at;
        primitives::varint((end - start) as u64, |byte| {
            if at < start {
                out[at] = byte
            } else {
                out.insert(at, byte)
            }
            at += 1;
        });
        debug_assert!(at >= start, "a `least_size` is more than the real size");
    }
}

//! The layouts that all others are made of.

use super::{Encode, Malformed, Reader, Schema};
use crate::state::Value;
use byteorder::{BigEndian, ByteOrder};
use bytes::Bytes;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

/// UTF-8 text that is cheap to clone, and inline when short.
pub type Text = smol_str::SmolStr;

/// Sixty-four random or hashed bits.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token(pub u64);

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Gives the bytes of `value` in LEB128.
#[inline]
pub(super) fn varint(mut value: u64, mut put: impl FnMut(u8)) {
    while value >= 0x80 {
        put(value as u8 | 0x80);
        value >>= 7;
    }
    put(value as u8);
}

#[inline]
fn put_sized(bytes: &[u8], out: &mut Vec<u8>) {
    (bytes.len() as u64).put(out);
    out.extend_from_slice(bytes);
}

macro_rules! primitive {
    ($type:ty as $name:literal, |$value:ident, $out:ident| $put:expr, |$from:ident| $take:expr $(, $least:ident)?) => {
        impl Encode for $type {
            #[inline]
            fn put(&self, $out: &mut Vec<u8>) {
                let $value = self;
                $put
            }

            #[inline]
            fn take($from: &mut Reader<'_>) -> Result<Self, Malformed> {
                $take
            }

            $(#[inline]
            fn least_size(&self) -> usize {
                self.$least()
            })?

            fn describe(_: &mut Schema) -> String {
                $name.into()
            }
        }
    };
}

primitive!(
    u64 as "uint",
    |value, out| varint(*value, |byte| out.push(byte)),
    |from| {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = from.bytes(1)?[0];
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 && (shift < 63 || byte < 2) {
                return Ok(value);
            }
        }
        Err(Malformed::new("a number is longer than 64 bits"))
    }
);
primitive!(u32 as "uint32", |value, out| u64::from(*value).put(out), |from| {
    u64::take(from)?.try_into().map_err(|_| Malformed::new("a number is longer than 32 bits"))
});
primitive!(bool as "bool", |value, out| out.push(u8::from(*value)), |from| match from.bytes(1)?[0] {
    byte @ (0 | 1) => Ok(byte == 1),
    _ => Err(Malformed::new("a flag is neither 0 nor 1")),
});
primitive!(Token as "token", |value, out| out.extend_from_slice(&value.0.to_be_bytes()), |from| {
    Ok(Token(BigEndian::read_u64(from.bytes(8)?)))
});
primitive!(f64 as "float", |value, out| Token(value.to_bits()).put(out), |from| {
    Ok(f64::from_bits(Token::take(from)?.0))
});
primitive!(
    Duration as "micros",
    |value, out| u64::try_from(value.as_micros()).unwrap_or(u64::MAX).put(out),
    |from| u64::take(from).map(Duration::from_micros)
);
primitive!(Value as "bytes", |value, out| put_sized(value, out), |from| from.sized().map(Value::from), len);
primitive!(Bytes as "bytes", |value, out| put_sized(value, out), |from| from.sized().map(Bytes::copy_from_slice), len);
primitive!(Text as "text", |value, out| put_sized(value.as_bytes(), out), |from| {
    std::str::from_utf8(from.sized()?).map(Text::new).map_err(|_| Malformed::new("text is not UTF-8"))
});
primitive!(SocketAddr as "address", |value, out| put_sized(value.to_string().as_bytes(), out), |from| {
    Text::take(from)?.parse().map_err(|_| Malformed::new("an address is not IP:PORT"))
});

impl<T: Encode> Encode for Option<T> {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        if let Some(value) = self {
            value.put(out);
        }
    }

    #[inline]
    fn take(from: &mut Reader<'_>) -> Result<Self, Malformed> {
        if from.is_empty() || !bool::take(from)? { Ok(None) } else { T::take(from).map(Some) }
    }

    fn describe(schema: &mut Schema) -> String {
        format!("optional {}", T::describe(schema))
    }

    #[inline]
    fn is_absent(&self) -> bool {
        self.is_none()
    }

    #[inline]
    fn least_size(&self) -> usize {
        self.as_ref().map_or(0, T::least_size)
    }
}

macro_rules! pointer {
    ($($pointer:ident),+) => {$(
        impl<T: Encode> Encode for $pointer<T> {
            fn put(&self, out: &mut Vec<u8>) {
                T::put(self, out);
            }

            fn take(from: &mut Reader<'_>) -> Result<Self, Malformed> {
                from.charge::<T>(1)?;
                T::take(from).map($pointer::new)
            }

            fn describe(schema: &mut Schema) -> String {
                T::describe(schema)
            }
        }
    )+};
}

pointer!(Box, Arc);

macro_rules! list {
    ($list:ident $(where $bound:ident)?) => {
        impl<T: Encode $(+ $bound)?> Encode for $list<T> {
            fn put(&self, out: &mut Vec<u8>) {
                (self.len() as u64).put(out);
                self.iter().for_each(|item| item.put(out));
            }

            fn take(from: &mut Reader<'_>) -> Result<Self, Malformed> {
                let count = from.count::<T>()?;
                let mut items = Vec::with_capacity(count);
                for _ in 0..count {
                    items.push(T::take(from)?);
                }
                Ok(items.into_iter().collect())
            }

            fn describe(schema: &mut Schema) -> String {
                format!("list of {}", T::describe(schema))
            }

            #[inline]
            fn least_size(&self) -> usize {
                self.first().map_or(0, T::least_size)
            }
        }
    };
}

list!(Vec);
list!(BTreeSet where Ord);

impl<K: Encode + Ord, V: Encode> Encode for BTreeMap<K, V> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        for (key, value) in self {
            key.put(out);
            value.put(out);
        }
    }

    fn take(from: &mut Reader<'_>) -> Result<Self, Malformed> {
        (0..from.count::<(K, V)>()?).map(|_| Encode::take(from)).collect()
    }

    fn describe(schema: &mut Schema) -> String {
        format!("map from {} to {}", K::describe(schema), V::describe(schema))
    }
}

impl<A: Encode, B: Encode> Encode for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn take(from: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok((A::take(from)?, B::take(from)?))
    }

    fn describe(schema: &mut Schema) -> String {
        format!("{} then {}", A::describe(schema), B::describe(schema))
    }
}

//! An ordered map that shares structure between versions, and keeps a digest and a size of its rows.

use super::Entry;
use super::encoding::{Encode, Text};
use imbl::OrdMap;
use std::borrow::Borrow;
use std::ops::{Bound, RangeBounds};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// A row's share of its table's digest and size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    pub digest: u64,
    pub bytes: u64,
}

impl Weight {
    pub fn of(value: &impl Encode) -> Self {
        Self::of_bytes(&value.to_bytes())
    }

    fn of_bytes(bytes: &[u8]) -> Self {
        Self { digest: xxh3_64(bytes), bytes: bytes.len() as u64 }
    }
}

impl std::ops::Add for Weight {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { digest: self.digest.wrapping_add(other.digest), bytes: self.bytes + other.bytes }
    }
}

impl std::ops::Sub for Weight {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { digest: self.digest.wrapping_sub(other.digest), bytes: self.bytes - other.bytes }
    }
}

/// What a [`Table`] can hold under the key `K`. The weight is part of the stored format.
pub trait Row<K: Encode>: Encode + Clone {
    fn weight(&self, key: &K) -> Weight {
        let mut bytes = Vec::with_capacity(256);
        key.put(&mut bytes);
        self.put(&mut bytes);
        Weight::of_bytes(&bytes)
    }

    /// The `bytes` of its weight.
    fn size(&self, key: &K) -> u64 {
        self.weight(key).bytes
    }
}

impl Row<Text> for Entry {
    /// Hashes in place: this is the hot path, and values can be large.
    fn weight(&self, key: &Text) -> Weight {
        let lease = self.lease().map_or(0, |lease| lease.0.rotate_left(32));
        let seed = xxh3_64_with_seed(key.as_bytes(), self.revision().0 ^ lease);
        Weight { digest: xxh3_64_with_seed(self.value(), seed), bytes: self.size(key) }
    }

    fn size(&self, key: &Text) -> u64 {
        (key.len() + self.value().len() + 16) as u64
    }
}

#[derive(Clone, Debug)]
pub struct Table<K: Ord, V> {
    /// Each with its digest, so that a put need not hash the value that it replaces.
    rows: OrdMap<K, (V, u64)>,
    weight: Weight,
}

impl<K: Ord, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { rows: OrdMap::new(), weight: Weight::default() }
    }
}

impl<K: Ord + Clone + Encode, V: Row<K>> Table<K, V> {
    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.rows.get(key).map(|(row, _)| row)
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn weight(&self) -> Weight {
        self.weight
    }

    /// Whether nothing has touched either table since one was cloned from the other.
    pub fn is_same(&self, other: &Self) -> bool {
        self.rows.ptr_eq(&other.rows)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.rows.iter().map(|(key, (row, _))| (key, row))
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.rows.values().map(|(row, _)| row)
    }

    pub fn range<R: RangeBounds<K>>(&self, range: R) -> impl Iterator<Item = (&K, &V)> + use<'_, K, V, R> {
        self.rows.range(range).map(|(key, (row, _))| (key, row))
    }

    /// The rows from `start` on, as they are now, however long the caller takes to read them.
    pub fn scan(&self, mut start: Bound<K>) -> impl Iterator<Item = (K, V)> + use<K, V> {
        let (rows, mut page_size) = (self.rows.clone(), 2);
        let pages = std::iter::from_fn(move || {
            page_size = (page_size * 2).min(512);
            let rest = rows.range((start.clone(), Bound::Unbounded));
            let page: Vec<_> = rest.take(page_size).map(|(key, (row, _))| (key.clone(), row.clone())).collect();
            start = Bound::Excluded(page.last()?.0.clone());
            Some(page)
        });
        pages.flatten()
    }

    pub(super) fn insert(&mut self, key: K, row: V) -> Option<V> {
        let weight = row.weight(&key);
        self.weight = self.weight + weight;
        let old = self.rows.insert(key.clone(), (row, weight.digest))?;
        Some(self.discount(&key, old))
    }

    pub(super) fn remove(&mut self, key: &K) -> Option<V> {
        let old = self.rows.remove(key)?;
        Some(self.discount(key, old))
    }

    fn discount(&mut self, key: &K, (old, digest): (V, u64)) -> V {
        self.weight = self.weight - Weight { digest, bytes: old.size(key) };
        old
    }

    /// Inserts a row, or with `None` removes it.
    pub(super) fn set(&mut self, key: K, row: Option<V>) -> Option<V> {
        match row {
            Some(row) => self.insert(key, row),
            None => self.remove(&key),
        }
    }
}

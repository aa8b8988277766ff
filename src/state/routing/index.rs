//! An index: a named group of shards.

use super::ShardId;
use crate::state::Uuid;
use crate::state::encoding::{Text, number, record};
use crate::state::settings::{INDEX_BLOCKS_READ_ONLY, INDEX_NUMBER_OF_REPLICAS, Setting, Value};
use std::collections::BTreeMap;
use xxhash_rust::xxh3::xxh3_64;

number! {
    /// Names an index: the revision that created it. An index made again under the same name has another.
    pub struct IndexId(u64);
}

record! {
    /// A named group of shards. The application holds their data.
    pub struct Index {
        /// Its id within this cluster.
        pub id: IndexId,
        /// Its name.
        pub name: Text,
        /// Unique across clusters too. Its high half is random, and its low half is that of the cluster that made it.
        pub uuid: Uuid,
        /// When it was created, by its creator's clock, in milliseconds since 1970.
        pub created: u64,
        /// How many shards it has. This never changes.
        pub shards: u32,
        /// Its `index.*` settings. The numbers of shards and of replicas are always among them.
        pub settings: BTreeMap<Text, Text>,
        /// The version of the application's data that it is written in. Absent if no server stated one.
        pub data_version: Option<u32>,
    }
}

impl Index {
    /// The shard that a key belongs to.
    pub fn shard_of(&self, key: impl AsRef<[u8]>) -> ShardId {
        self.shard((xxh3_64(key.as_ref()) % u64::from(self.shards.max(1))) as u32)
    }

    /// The id of the shard with this number.
    pub fn shard(&self, number: u32) -> ShardId {
        ShardId { index: self.id, number }
    }

    /// How many copies each shard has besides its primary.
    pub fn replicas(&self) -> u32 {
        self.setting(&INDEX_NUMBER_OF_REPLICAS)
    }

    /// Whether `index.blocks.read_only` is set.
    pub fn is_read_only(&self) -> bool {
        self.setting(&INDEX_BLOCKS_READ_ONLY)
    }

    pub(crate) fn setting<T: Value>(&self, setting: &Setting<T>) -> T {
        setting.read(self.settings.get(setting.name()).map(Text::as_str))
    }
}

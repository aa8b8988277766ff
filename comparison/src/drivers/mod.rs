//! One driver for each system. A workload that needs a method which the driver lacks fails as unsupported.

mod etcd;
mod http;
mod quorate;
mod zookeeper;

pub use self::quorate::Quorate;
pub use etcd::Etcd;
pub use http::{Consul, QuorateHttp};
pub use zookeeper::ZooKeeper;

use anyhow::{Result, bail};
use std::time::Duration;
use tokio::task::JoinSet;

/// How a member is going to end. ZooKeeper's client must know from the start.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Leaves,
    Crashes,
}

pub trait Driver: Sized + 'static {
    /// Whether one connection can carry many requests at once.
    const MULTIPLEXED: bool;
    type Watch: Watch;

    /// Opens a connection of its own.
    async fn connect(addr: &str) -> Result<Self>;
    /// Overwrites a key and returns once the write is committed.
    async fn put(&self, key: &str, value: &str) -> Result<()>;
    /// The first write of a key.
    async fn create(&self, key: &str, value: &str) -> Result<()> {
        self.put(key, value).await
    }
    /// The strongest read on offer.
    async fn get(&self, key: &str) -> Result<Vec<u8>>;
    /// Waits for a lock, and releases it.
    async fn lock_and_release(&self, _name: &str) -> Result<()> {
        bail!("unsupported")
    }
    /// Watches for the members of a group.
    async fn watch_members(&self, group: &str) -> Result<Self::Watch> {
        self.watch(group).await
    }
    /// Watches `key` and everything under `key/`; returns once the watch is in place.
    async fn watch(&self, _key: &str) -> Result<Self::Watch> {
        bail!("unsupported")
    }
    /// Ends its lease or session, and waits for that.
    async fn leave(self) -> Result<()> {
        Ok(())
    }
    /// Drops the connection without a goodbye.
    fn crash(self) {}
    /// Connects and registers a member under a lease; also returns the lease length granted.
    async fn register(_addr: &str, _key: &str, _lease: Duration, _fate: Fate) -> Result<(Self, Duration)> {
        bail!("unsupported")
    }
}

/// Leases that were left to run out would do so in another system's turn, and slow it.
pub async fn leave_all<D: Driver>(clients: impl IntoIterator<Item = D>) -> Result<()> {
    let mut tasks = JoinSet::new();
    clients.into_iter().for_each(|client| drop(tasks.spawn_local(client.leave())));
    tasks.join_all().await.into_iter().collect()
}

pub trait Watch: 'static {
    /// Waits for changes and returns how many came.
    async fn changes(&mut self) -> Result<usize>;
}

impl Watch for () {
    async fn changes(&mut self) -> Result<usize> {
        bail!("unsupported")
    }
}

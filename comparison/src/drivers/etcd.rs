use super::{Driver, Fate, Watch};
use anyhow::{Context, Result, ensure};
use std::time::Duration;
use tokio::sync::OnceCell;

pub struct Etcd(etcd_client::Client, OnceCell<i64>);

impl Driver for Etcd {
    const MULTIPLEXED: bool = true;
    type Watch = etcd_client::WatchStream;

    async fn connect(addr: &str) -> Result<Self> {
        Ok(Self(etcd_client::Client::connect([addr], None).await?, OnceCell::new()))
    }
    async fn put(&self, key: &str, value: &str) -> Result<()> {
        self.0.kv_client().put(key, value, None).await?;
        Ok(())
    }
    async fn get(&self, key: &str) -> Result<Vec<u8>> {
        Ok(self.0.kv_client().get(key, None).await?.take_kvs().pop().context("the key is missing")?.into_key_value().1)
    }
    async fn lock_and_release(&self, name: &str) -> Result<()> {
        let grant = async || self.0.lease_client().grant(600, None).await.map(|lease| lease.id());
        let options = etcd_client::LockOptions::new().with_lease(*self.1.get_or_try_init(grant).await?);
        let held = self.0.lock_client().lock(name, Some(options)).await?;
        self.0.lock_client().unlock(held.key()).await?;
        Ok(())
    }
    async fn watch(&self, key: &str) -> Result<Self::Watch> {
        let options = etcd_client::WatchOptions::new().with_prefix();
        let mut stream = self.0.watch_client().watch(key, Some(options)).await?;
        ensure!(stream.message().await?.is_some_and(|m| m.created()), "watch refused");
        Ok(stream)
    }
    async fn leave(mut self) -> Result<()> {
        if let Some(lease) = self.1.take() {
            self.0.lease_revoke(lease).await?;
        }
        Ok(())
    }
    async fn register(addr: &str, key: &str, lease: Duration, _: Fate) -> Result<(Self, Duration)> {
        let mut this = Self::connect(addr).await?;
        let lease = this.0.lease_grant(lease.as_secs() as i64, None).await?;
        this.0.put(key, "", Some(etcd_client::PutOptions::new().with_lease(lease.id()))).await?;
        this.1.set(lease.id())?;
        Ok((this, Duration::from_secs(lease.ttl() as u64)))
    }
}

impl Watch for etcd_client::WatchStream {
    async fn changes(&mut self) -> Result<usize> {
        Ok(self.message().await?.context("watch closed")?.events().len())
    }
}

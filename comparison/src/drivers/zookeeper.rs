use super::{Driver, Fate, Watch};
use anyhow::{Result, ensure};
use std::time::Duration;
use zookeeper_client as zk;

pub struct ZooKeeper(zk::Client);

impl Driver for ZooKeeper {
    const MULTIPLEXED: bool = true;
    type Watch = zk::PersistentWatcher;

    async fn connect(addr: &str) -> Result<Self> {
        Ok(Self(zk::Client::connector().with_session_timeout(Duration::from_secs(40)).connect(addr).await?))
    }
    async fn put(&self, key: &str, value: &str) -> Result<()> {
        self.0.set_data(&format!("/{key}"), value.as_bytes(), None).await?;
        Ok(())
    }
    async fn create(&self, key: &str, value: &str) -> Result<()> {
        let options = zk::CreateMode::Persistent.with_acls(zk::Acls::anyone_all());
        self.0.create(&format!("/{key}"), value.as_bytes(), &options).await?;
        Ok(())
    }
    async fn get(&self, key: &str) -> Result<Vec<u8>> {
        // A session's requests run in order, so the read need not wait for the reply to sync.
        let path = format!("/{key}");
        let ((), (value, _)) = tokio::try_join!(self.0.sync(&path), self.0.get_data(&path))?;
        Ok(value)
    }
    async fn watch(&self, key: &str) -> Result<Self::Watch> {
        Ok(self.0.watch(&format!("/{key}"), zk::AddWatchMode::PersistentRecursive).await?)
    }
    async fn leave(self) -> Result<()> {
        let mut state = self.0.state_watcher();
        drop(self);
        while !state.changed().await.is_terminated() {}
        Ok(())
    }
    async fn register(addr: &str, key: &str, lease: Duration, fate: Fate) -> Result<(Self, Duration)> {
        let connector = zk::Client::connector().with_session_timeout(lease);
        // Detached: dropping the client closes the socket but not the session.
        let client = if fate == Fate::Crashes { connector.with_detached() } else { connector }.connect(addr).await?;
        let options = zk::CreateMode::Ephemeral.with_acls(zk::Acls::anyone_all());
        client.create(&format!("/{key}"), b"", &options).await?;
        let granted = client.session_timeout();
        Ok((Self(client), granted))
    }
}

impl Watch for zk::PersistentWatcher {
    async fn changes(&mut self) -> Result<usize> {
        let event = self.changed().await;
        ensure!(event.event_type != zk::EventType::Session, "session disturbed: {event:?}");
        Ok(1)
    }
}

//! Quorate, through its public library. All connections share one loop thread.

use super::{Driver, Fate, Watch};
use anyhow::{Context, Result};
use quorate::{Client, ClientOptions, Cluster, Event, Subscription, WatchEvent};
use std::sync::OnceLock;
use std::time::Duration;

static FIRST: OnceLock<Cluster> = OnceLock::new();

/// A member stays with the server that it dialled. Any other handle moves to the master once it is busy.
pub struct Quorate<const IS_MEMBER: bool> {
    cluster: Cluster,
    _member: Option<Client>,
}

pub enum Feed {
    Keys(Subscription<WatchEvent>),
    Members(Subscription<Event>, String),
}

fn options() -> ClientOptions {
    FIRST
        .get()
        .into_iter()
        .fold(ClientOptions::new().timeout(Duration::from_secs(30)), ClientOptions::share_thread_with)
}

impl<const IS_MEMBER: bool> Driver for Quorate<IS_MEMBER> {
    const MULTIPLEXED: bool = true;
    type Watch = Feed;

    async fn connect(addr: &str) -> Result<Self> {
        let connected = match IS_MEMBER {
            true => Self::register(addr, "load", Duration::from_secs(5), Fate::Leaves).await?.0,
            false => Self { cluster: Cluster::connect([addr], options()).await?, _member: None },
        };
        FIRST.get_or_init(|| connected.cluster.clone());
        Ok(connected)
    }
    async fn put(&self, key: &str, value: &str) -> Result<()> {
        self.cluster.put(key, value).await?;
        Ok(())
    }
    async fn get(&self, key: &str) -> Result<Vec<u8>> {
        Ok(self.cluster.get(key).await?.context("the key is missing")?.value.to_vec())
    }
    async fn lock_and_release(&self, name: &str) -> Result<()> {
        Ok(self.cluster.lock(name).await?.release().await?)
    }
    async fn watch(&self, key: &str) -> Result<Feed> {
        let mut watch = self.cluster.watch(key);
        while !matches!(watch.recv().await.context("the watch ended")??, WatchEvent::Synced(_)) {}
        Ok(Feed::Keys(watch))
    }
    async fn watch_members(&self, group: &str) -> Result<Feed> {
        let mut events = self.cluster.events();
        while !matches!(events.recv().await.context("the events ended")??, Event::Synced(_)) {}
        Ok(Feed::Members(events, format!("{group}/")))
    }
    async fn leave(self) -> Result<()> {
        Ok(self.cluster.close().await?)
    }
    fn crash(self) {
        self.cluster.abandon();
    }
    async fn register(addr: &str, name: &str, lease: Duration, _: Fate) -> Result<(Self, Duration)> {
        let member = Client::join([addr], options().name(name).lease(lease)).await?;
        Ok((Self { cluster: member.cluster().clone(), _member: Some(member) }, lease))
    }
}

impl Watch for Feed {
    async fn changes(&mut self) -> Result<usize> {
        match self {
            Self::Keys(watch) => match watch.recv().await.context("the watch ended")?? {
                WatchEvent::Transaction { changes, .. } => Ok(changes.len()),
                other => anyhow::bail!("expected a change, not {other:?}"),
            },
            Self::Members(events, group) => loop {
                if let Event::Joined(member) | Event::Left(member) =
                    events.recv().await.context("the events ended")??
                    && member.name().starts_with(group.as_str())
                {
                    return Ok(1);
                }
            },
        }
    }
}

//! Shards and tasks.

mod copy;
mod dataless;
mod indices;
mod lookup;
mod orders;
mod primary;
mod tasks;
mod worker;

/// Indices, shards and persistent tasks: the master decides who owns what, and the application does as it is told.
///
/// An index is a named group of shards. Quorate places each shard's copies on servers and names one of them the
/// primary; the application holds the data.
///
/// ```
/// # fn main() -> quorate::Result<()> {
/// # let local = quorate::testing::LocalCluster::start(1)?;
/// # let server = local.server(0);
/// use quorate::routing::{IndexSettings, Order};
///
/// server.cluster().create_index("users", IndexSettings::new().shards(1).replicas(0)).wait()?;
/// for order in server.shards() {
///     match order? {
///         Order::Start(start) => start.started(), // once it has the data that `start.source()` names
///         Order::Promote(primary) => {
///             assert!(primary.is_held() && primary.term() == 1);
///             break;
///         }
///         Order::Demote(_) | Order::Stop(_) | Order::Delete(_) => {}
///     }
/// }
/// let location = server.cluster().state().locate("users", "ada").expect("the index exists");
/// assert_eq!(location.primary.map(|member| member.id()), Some(server.id()));
/// # Ok(()) }
/// ```
pub mod routing {
    pub use super::copy::{CopyId, LocalCopy, Source, Start};
    pub use super::indices::{Candidate, IndexSettings};
    pub use super::lookup::Location;
    pub use super::orders::Order;
    pub use super::primary::{Primary, Replica};
    pub use super::tasks::TaskGuard;
    pub use crate::placement::{
        Answer, CopySelector, Decision, Explanation, Outlook, Reroute, RerouteAction, RerouteCommand, Rerouted,
        ServerDecision,
    };
    pub use crate::state::Uuid;
    pub use crate::state::routing::{
        AllocationId, Colour, Holder, Index, IndexId, Recovery, Routing, Shard, ShardCopy, ShardHealth, ShardId, Task,
        TaskOwner, Vacancy, VacancyCause,
    };
}

use super::cluster::Cluster;
use super::handle::Handle;
use super::lease::Tenure;
use super::pending::{Pending, Signal};
use super::subscription::Subscription;
use crate::protocol::{Command, Failure, Notice};
use crate::runtime::Recipient;
use crate::state::{Refusal, Revision};
use crate::wire::{Operation, PlacementRequest};
use routing::*;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

/// What a handle has taken on. Each duty has one stream, or one assignment would have two owners.
#[derive(Default)]
pub(crate) struct Duties {
    hosts_shards: AtomicBool,
    tasks: Mutex<worker::Worker>,
}

impl Cluster {
    fn place(&self, request: PlacementRequest) -> Pending<Revision> {
        self.write(Operation::Placement(Box::new(request)), |committed| committed.revision)
    }
}

/// Sends an owner's answer, for as long as that takes. It means nothing under a later lease, so it can't do harm.
fn answer(handle: &Handle, request: PlacementRequest, recipient: Option<Arc<dyn Recipient>>) {
    let (ticket, operation) = (handle.ticket(), Operation::Placement(Box::new(request)));
    let command = Command::Call { ticket, operation, timeout: Duration::MAX };
    handle.address.command(command, recipient.map(|recipient| (ticket, recipient)));
}

/// A stream whose only item is this error.
fn refused<T>(handle: &Arc<Handle>, refusal: Refusal) -> Subscription<T> {
    let stream = Subscription::new(handle, None, |_, _| Ok(()));
    stream.inbox().hear(Notice::Done(handle.ticket(), Err(Failure::Refused(refusal))), None);
    stream
}

/// The right to act as an owner. It ends when the lease lapses, or the master asks for it back.
#[derive(Clone)]
struct Mandate {
    tenure: Arc<Tenure>,
    recalled: Arc<Signal>,
}

impl Mandate {
    fn remaining(&self) -> Duration {
        if self.recalled.is_raised() { Duration::ZERO } else { self.tenure.remaining() }
    }

    fn lost(&self) -> Pending<()> {
        let mut either = [self.tenure.lost.pending(), self.recalled.pending()];
        Pending::from_steps(std::future::poll_fn(move |context| {
            let mut polled = either.iter_mut().map(|one| Pin::new(one).poll(context));
            polled.find(Poll::is_ready).unwrap_or(Poll::Pending)
        }))
    }
}

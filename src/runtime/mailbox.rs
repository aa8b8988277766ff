//! How other threads reach a loop.

use super::event_loop::{Loop, WAKER};
use super::guest::{Guest, Recipient};
use super::side_thread::Routine;
use crate::protocol::{Command, Input, Ticket};
use crate::state::Time;
use mio::{Poll, Waker};
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::thread::{self, ThreadId};

/// Mail for this guest goes to all of them.
pub(super) const EVERYONE: u64 = u64::MAX;

pub(super) enum Mail {
    Arrive(Box<Guest>),
    Command(Command, Option<(Ticket, Arc<dyn Recipient>)>),
    Input(Input),
    Repeat(Routine),
    Ring(Time, Weak<dyn Recipient>),
    /// Cuts the guest off from these addresses, in place of any before.
    Block(Vec<SocketAddr>),
    /// Ends the guest at once, as a crash would.
    Fail(String),
}

/// A loop thread. It ends with its last guest.
#[derive(Clone)]
pub struct EventLoop(pub(super) Arc<Mailbox>);

pub(super) struct Mailbox {
    inbox: Mutex<Inbox>,
    waker: Waker,
    /// The loop's own state, for as long as it waits for events.
    sleeper: Mutex<Option<Box<Loop>>>,
    guests: AtomicU64,
    thread: OnceLock<ThreadId>,
    pub turns: AtomicU64,
    pub busy_micros: AtomicU64,
}

#[derive(Default)]
pub(super) struct Inbox {
    pub mail: Vec<(u64, Mail)>,
    /// Whether the loop is waiting for events, so that mail must wake it.
    pub is_asleep: bool,
    pub is_closed: bool,
    /// How many calls must have gathered before one wakes the loop.
    pub burst: usize,
    /// The thread that does the loop's work in its place just now.
    pub stand_in: Option<ThreadId>,
}

/// One guest on one loop.
#[derive(Clone)]
pub struct Address {
    event_loop: EventLoop,
    guest: u64,
}

impl Mailbox {
    pub fn inbox(&self) -> MutexGuard<'_, Inbox> {
        self.inbox.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lets other threads use the loop during `sleep`. If one of them panicked, the loop is dropped.
    pub fn lend<T>(&self, core: Box<Loop>, sleep: impl FnOnce() -> T) -> Option<(Box<Loop>, T)> {
        *self.sleeper.lock().unwrap_or_else(PoisonError::into_inner) = Some(core);
        let result = sleep();
        let core = self.sleeper.lock().unwrap_or_else(PoisonError::into_inner).take()?;
        (!self.sleeper.is_poisoned()).then_some((core, result))
    }

    fn wake(&self) {
        if let Err(error) = self.waker.wake() {
            log::error!("can't wake the event loop: {error}");
        }
    }
}

impl EventLoop {
    /// Puts a guest on the given loop if that still runs, and otherwise on a new one.
    pub fn host(shared: Option<&Self>, guest: Guest) -> io::Result<Address> {
        let mut arrival = Mail::Arrive(Box::new(guest));
        if let Some(event_loop) = shared {
            let address = event_loop.address(event_loop.0.guests.fetch_add(1, Relaxed));
            match address.try_post(arrival) {
                None => return Ok(address),
                Some(returned) => arrival = returned,
            }
        }
        let poll = Poll::new()?;
        let (waker, inbox) =
            (Waker::new(poll.registry(), WAKER)?, Mutex::new(Inbox { mail: vec![(0, arrival)], ..Inbox::default() }));
        let (sleeper, thread, turns, busy_micros) = Default::default();
        let event_loop =
            Self(Arc::new(Mailbox { inbox, waker, sleeper, guests: AtomicU64::new(1), thread, turns, busy_micros }));
        let (registry, handle) = (poll.registry().try_clone()?, event_loop.clone());
        let run = move || Box::new(Loop::new(registry, handle)).run(poll);
        let thread = thread::Builder::new().name("quorate-loop".into()).spawn(run)?;
        event_loop.0.thread.get_or_init(|| thread.thread().id());
        Ok(event_loop.address(0))
    }

    pub(super) fn address(&self, guest: u64) -> Address {
        Address { event_loop: self.clone(), guest }
    }

    pub fn is_this_thread(&self) -> bool {
        [self.0.thread.get().copied(), self.0.inbox().stand_in].contains(&Some(thread::current().id()))
    }

    /// How many turns it has taken, and how long they took together.
    pub fn figures(&self) -> [(&'static str, u64); 2] {
        [("loop_turns", self.0.turns.load(Relaxed)), ("loop_micros", self.0.busy_micros.load(Relaxed))]
    }
}

impl Address {
    pub fn event_loop(&self) -> &EventLoop {
        &self.event_loop
    }

    /// The recipient gets the notices that carry its ticket.
    pub fn command(&self, command: Command, recipient: Option<(Ticket, Arc<dyn Recipient>)>) {
        self.post(Mail::Command(command, recipient));
    }

    /// Runs a routine off the loop, now and then once a second, for as long as it returns true.
    pub fn repeat(&self, routine: impl FnMut() -> bool + Send + 'static) {
        self.post(Mail::Repeat(Box::new(routine)));
    }

    /// Rings the recipient at this time, if it still exists.
    pub fn ring_at(&self, time: Time, recipient: Weak<dyn Recipient>) {
        self.post(Mail::Ring(time, recipient));
    }

    pub fn block(&self, addresses: Vec<SocketAddr>) {
        self.post(Mail::Block(addresses));
    }

    pub fn fail(&self, why: String) {
        self.post(Mail::Fail(why));
    }

    /// Fails the guest if it is dropped by a panic, so that a node never stays up without one of its threads.
    pub fn alarm(&self, thread: &'static str) -> impl Send + use<> {
        Alarm(self.clone(), thread)
    }

    pub(super) fn post(&self, mail: Mail) {
        self.try_post(mail).into_iter().for_each(Mail::bounce);
    }

    /// Gives the mail back if the loop has ended.
    fn try_post(&self, mail: Mail) -> Option<Mail> {
        let mailbox = &self.event_loop.0;
        if let Ok(mut sleeper) = mailbox.sleeper.try_lock()
            && let Some(core) = sleeper.as_mut()
            && core.admit_stand_in(self.guest, &mail)
        {
            let must_wake = core.stand_in(self.guest, mail);
            drop(sleeper);
            if must_wake {
                mailbox.wake();
            }
            return None;
        }
        let mut inbox = mailbox.inbox();
        if inbox.is_closed {
            return Some(mail);
        }
        let may_wait = matches!(mail, Mail::Command(Command::Call { .. }, _)) && inbox.mail.len() + 1 < inbox.burst;
        inbox.mail.push((self.guest, mail));
        let must_wake = !may_wait && std::mem::take(&mut inbox.is_asleep);
        drop(inbox);
        if must_wake {
            mailbox.wake();
        }
        None
    }
}

impl Mail {
    /// Its guest is gone.
    pub fn bounce(self) {
        if let Self::Command(_, Some((_, recipient))) = self {
            recipient.abandon(false);
        }
    }
}

struct Alarm(Address, &'static str);

impl Drop for Alarm {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.fail(format!("its {} thread panicked", self.1));
        }
    }
}

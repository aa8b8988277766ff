//! Runs providers and name look-ups on side threads, and holds them to the deadline.
//!
//! A blocking call cannot be cancelled, so each job has at most one thread, whose answer serves every round that waits
//! for it. One more thread, the dispatcher, does the bookkeeping and calls the sinks. It ends when no round is open.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    io,
    net::SocketAddr,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use slab::Slab;

use super::{
    Finding,
    host::{Entry, Host, Machine, Ports, on_ports},
    names::Names,
    one_line,
};
use crate::state::settings::Value;

const MOST_ENTRIES: usize = 10_000;
/// How long an answer that missed its deadline is kept for the next round. Without that, a source that is always slow
/// would never be heard.
const LATE_ANSWER_LIFE: Duration = Duration::from_secs(10);
const LOG_PERIOD: Duration = Duration::from_secs(60);
const MOST_LOGGED_A_PERIOD: usize = 20;

type Sink = Arc<dyn Fn(Finding) + Send + Sync>;

/// A provider, as a blocking call.
pub(super) struct Lister {
    pub name: String,
    pub list: Box<dyn Fn() -> Result<Vec<Entry>, String> + Send + Sync>,
}

/// What every round does.
pub(super) struct Plan {
    pub entries: Vec<Entry>,
    pub listers: Vec<Lister>,
    pub names: Arc<Names>,
    pub timeout: Duration,
    pub most_resolvers: usize,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Job {
    List(usize),
    Resolve(String),
}

enum Answer {
    Entries(Vec<Entry>),
    Addresses(Vec<SocketAddr>),
    Failed(String),
}

impl Plan {
    fn run(&self, job: &Job) -> Answer {
        let attempt = || match job {
            Job::List(index) => (self.listers[*index].list)().and_then(|entries| match entries.len() {
                0 => Err("it lists no hosts".into()),
                1..=MOST_ENTRIES => Ok(Answer::Entries(entries)),
                count => Err(format!("it lists {count} hosts, over the limit of {MOST_ENTRIES}: narrow the list")),
            }),
            Job::Resolve(name) => self.names.resolve(name).map(Answer::Addresses),
        };
        let outcome = catch_unwind(AssertUnwindSafe(attempt)).unwrap_or_else(|panic| {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            Err(format!("it panicked: {}", message.unwrap_or("no message")))
        });
        outcome.unwrap_or_else(Answer::Failed)
    }
}

enum Event {
    Start(Sink, Instant),
    Done(Job, Answer),
}

#[derive(Default)]
struct Mailbox {
    events: VecDeque<Event>,
    has_dispatcher: bool,
}

pub(super) struct Rounds {
    plan: Plan,
    /// Held only to push or pop, so that starting a round never waits.
    mailbox: Mutex<Mailbox>,
    posted: Condvar,
    /// Held by the dispatcher for as long as it runs.
    books: Mutex<Books>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), String> {
    let refused = |error: io::Error| format!("cannot start a thread for the look-up: {error}");
    thread::Builder::new().name(name.into()).spawn(work).map(drop).map_err(refused)
}

impl Rounds {
    pub fn new(plan: Plan) -> Arc<Self> {
        Arc::new(Self { plan, mailbox: Mutex::default(), posted: Condvar::new(), books: Mutex::default() })
    }

    pub fn start(self: &Arc<Self>, sink: Sink) {
        let mut mailbox = lock(&self.mailbox);
        match self.wake(&mut mailbox) {
            Ok(()) => mailbox.events.push_back(Event::Start(sink, Instant::now() + self.plan.timeout)),
            Err(why) => {
                drop(mailbox);
                sink(Finding::Problem { source: "seed look-ups".into(), why });
                sink(Finding::RoundOver);
            }
        }
    }

    fn finish(self: &Arc<Self>, job: Job, answer: Answer) {
        let mut mailbox = lock(&self.mailbox);
        mailbox.events.push_back(Event::Done(job, answer));
        // If there is no thread to be had, the event waits for the next round, which reports that.
        let _ = self.wake(&mut mailbox);
    }

    fn wake(self: &Arc<Self>, mailbox: &mut Mailbox) -> Result<(), String> {
        if !mailbox.has_dispatcher {
            let rounds = Arc::clone(self);
            spawn("quorate-seeds", move || rounds.dispatch())?;
            mailbox.has_dispatcher = true;
        }
        self.posted.notify_one();
        Ok(())
    }

    fn dispatch(self: Arc<Self>) {
        let mut books = lock(&self.books);
        loop {
            let deadline = books.next_deadline();
            let mut mailbox = lock(&self.mailbox);
            if mailbox.events.is_empty() {
                let Some(deadline) = deadline else {
                    mailbox.has_dispatcher = false;
                    return;
                };
                let patience = deadline.saturating_duration_since(Instant::now());
                mailbox = self.posted.wait_timeout(mailbox, patience).unwrap_or_else(PoisonError::into_inner).0;
            }
            let events = std::mem::take(&mut mailbox.events);
            drop(mailbox);
            for event in events {
                match event {
                    Event::Start(sink, deadline) => books.open(&self, sink, deadline),
                    Event::Done(job, answer) => books.land(&self, job, answer),
                }
            }
            books.expire(&self);
            books.start_resolvers(&self);
        }
    }
}

struct Round {
    sink: Sink,
    deadline: Instant,
    unanswered: usize,
}

/// A job that is running, or queued for a thread.
struct Flight {
    /// The earliest deadline of the rounds that have asked, so a job that hangs costs later rounds nothing.
    deadline: Instant,
    waiters: Vec<Waiter>,
}

struct Waiter {
    round: usize,
    source: String,
    /// For the addresses of a name.
    ports: Ports,
}

#[derive(Default)]
struct Books {
    open: Slab<Round>,
    flights: BTreeMap<Job, Flight>,
    late: BTreeMap<Job, (Instant, Answer)>,
    queued_names: VecDeque<Job>,
    resolvers: usize,
    log: ProblemLog,
}

impl Books {
    fn next_deadline(&self) -> Option<Instant> {
        self.flights.values().filter(|flight| !flight.waiters.is_empty()).map(|flight| flight.deadline).min()
    }

    fn open(&mut self, rounds: &Arc<Rounds>, sink: Sink, deadline: Instant) {
        self.late.retain(|_, (came, _)| came.elapsed() < LATE_ANSWER_LIFE);
        // Counts itself, so that it cannot end before everything has been asked.
        let round = self.open.insert(Round { sink, deadline, unanswered: 1 });
        for (index, lister) in rounds.plan.listers.iter().enumerate() {
            self.ask(rounds, Job::List(index), Waiter { round, source: lister.name.clone(), ports: 0..=0 });
        }
        self.follow(rounds, round, &rounds.plan.entries);
        self.count_answer(round);
    }

    fn follow(&mut self, rounds: &Arc<Rounds>, round: usize, entries: &[Entry]) {
        for Entry { source, host } in entries.iter().cloned() {
            match host {
                Ok(Host { machine: Machine::Name(name), ports }) => {
                    self.ask(rounds, Job::Resolve(name), Waiter { round, source, ports });
                }
                Ok(Host { machine: Machine::Ip(ip), ports }) => self.found(round, source, &[(ip, 0).into()], &ports),
                Err(why) => self.problem(round, source, &why),
            }
        }
    }

    fn ask(&mut self, rounds: &Arc<Rounds>, job: Job, waiter: Waiter) {
        let round = &mut self.open[waiter.round];
        round.unanswered += 1;
        let deadline = round.deadline;
        if let Some((_, answer)) = self.late.remove(&job) {
            self.tell(rounds, waiter, &answer);
        } else if let Some(flight) = self.flights.get_mut(&job) {
            flight.deadline = flight.deadline.min(deadline);
            flight.waiters.push(waiter);
        } else {
            self.flights.insert(job.clone(), Flight { deadline, waiters: vec![waiter] });
            match job {
                Job::List(_) => launch(rounds, job),
                Job::Resolve(_) => self.queued_names.push_back(job),
            }
        }
    }

    fn start_resolvers(&mut self, rounds: &Arc<Rounds>) {
        while self.resolvers < rounds.plan.most_resolvers
            && let Some(job) = self.queued_names.pop_front()
        {
            self.resolvers += 1;
            launch(rounds, job);
        }
    }

    fn land(&mut self, rounds: &Arc<Rounds>, job: Job, answer: Answer) {
        self.resolvers -= usize::from(matches!(job, Job::Resolve(_)));
        let waiters = self.flights.remove(&job).map(|flight| flight.waiters).unwrap_or_default();
        if waiters.is_empty() {
            self.late.insert(job, (Instant::now(), answer));
        } else {
            waiters.into_iter().for_each(|waiter| self.tell(rounds, waiter, &answer));
        }
    }

    fn expire(&mut self, rounds: &Arc<Rounds>) {
        let now = Instant::now();
        let overdue = self.flights.values_mut().filter(|flight| flight.deadline <= now);
        for waiter in overdue.flat_map(|flight| flight.waiters.drain(..)).collect::<Vec<_>>() {
            let why = format!("no answer within {} (`discovery.seed_resolver.timeout`)", rounds.plan.timeout.render());
            self.tell(rounds, waiter, &Answer::Failed(why));
        }
    }

    fn tell(&mut self, rounds: &Arc<Rounds>, Waiter { round, source, ports }: Waiter, answer: &Answer) {
        match answer {
            Answer::Entries(entries) => self.follow(rounds, round, entries),
            Answer::Addresses(addresses) => self.found(round, source, addresses, &ports),
            Answer::Failed(why) => self.problem(round, source, why),
        }
        self.count_answer(round);
    }

    fn found(&self, round: usize, source: String, addresses: &[SocketAddr], ports: &Ports) {
        (self.open[round].sink)(Finding::Addresses { source, addresses: on_ports(addresses, ports) });
    }

    fn problem(&mut self, round: usize, source: String, why: &str) {
        let why = one_line(why, 600);
        if self.log.admits(&source, Instant::now()) {
            log::warn!("no seed address from {source}: {why}");
        }
        (self.open[round].sink)(Finding::Problem { source, why });
    }

    fn count_answer(&mut self, round: usize) {
        self.open[round].unanswered -= 1;
        if self.open[round].unanswered == 0 {
            (self.open.remove(round).sink)(Finding::RoundOver);
        }
    }
}

fn launch(rounds: &Arc<Rounds>, job: Job) {
    let (worker, its_job) = (Arc::clone(rounds), job.clone());
    let started = spawn("quorate-lookup", move || {
        let answer = worker.plan.run(&its_job);
        worker.finish(its_job, answer);
    });
    if let Err(why) = started {
        rounds.finish(job, Answer::Failed(why));
    }
}

/// Lets each source into the log once a period, and only so many of them.
#[derive(Default)]
struct ProblemLog {
    period_ends: Option<Instant>,
    logged: BTreeSet<String>,
}

impl ProblemLog {
    fn admits(&mut self, source: &str, now: Instant) -> bool {
        if self.period_ends.is_none_or(|end| end <= now) {
            *self = Self { period_ends: Some(now + LOG_PERIOD), logged: BTreeSet::new() };
        }
        self.logged.len() < MOST_LOGGED_A_PERIOD && self.logged.insert(source.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_takes_each_source_once_a_period_and_only_so_many() {
        let (mut log, start) = (ProblemLog::default(), Instant::now());
        assert!(log.admits("file", start));
        assert!(!log.admits("file", start + LOG_PERIOD / 2));
        let others = (0..100).filter(|line| log.admits(&format!("line {line}"), start)).count();
        assert_eq!(others, MOST_LOGGED_A_PERIOD - 1);
        assert!(log.admits("file", start + LOG_PERIOD));
    }
}

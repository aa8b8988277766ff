//! One publication in the making: runs tasks against a draft of the next state, each as one transaction.

use super::super::context::Context;
use super::leases::LeaseClock;
use super::placing;
use super::queue::{Answer, Task, Work, too_late};
use crate::placement::Placer;
use crate::state::{
    Change, ClusterState, CustomEvent, Draft, LeaseId, NodeId, Reason, Refusal, Verdict, Voters, limits,
};
use crate::wire::{Access, Operation, Outcome, Request, Sender};
use std::collections::BTreeSet;
use std::sync::Arc;

const MAX_TASKS: usize = 4096;
/// A lease's old results are dropped in steps of this many, which halves the changes that a member's write costs.
const FORGET_STEP: u64 = 32;

pub struct Batch<'a> {
    pub context: &'a Context,
    pub draft: Draft,
    pub leases: &'a mut LeaseClock,
    pub placer: &'a mut Placer,
    /// The leases that run out in this batch. Nothing is given to them.
    pub ending: BTreeSet<LeaseId>,
}

impl<'a> Batch<'a> {
    pub fn new(context: &'a Context, leases: &'a mut LeaseClock, placer: &'a mut Placer) -> Self {
        Self { context, draft: Draft::on(context.ledger.accepted()), leases, placer, ending: BTreeSet::new() }
    }

    pub fn state(&self) -> &ClusterState {
        self.draft.state()
    }

    pub fn change(&mut self, change: Change) {
        if matches!(change, Change::Member(_) | Change::MemberRemoved { .. } | Change::Setting { .. }) {
            self.placer.observe(&change);
        }
        self.draft.change(change);
    }

    /// The verdict on the running task, once it has made its changes.
    pub fn committed(&self) -> Result<Verdict, Refusal> {
        Ok(Verdict::committed(self.state().revision()))
    }

    pub fn is_full(&self, tasks: usize) -> bool {
        tasks >= MAX_TASKS || (tasks > 0 && self.draft.bytes() >= self.context.options.batch_bytes)
    }

    pub fn finish(self) -> Draft {
        self.draft
    }

    pub fn begin_term(&mut self, cold: bool) {
        self.change(Change::Master(self.context.me()));
        let settings = self.context.ledger.accepted().settings.iter();
        for ((_, key), _) in settings.filter(|((transient, _), _)| *transient && cold) {
            self.change(Change::Setting { transient: true, key: key.clone(), value: None });
        }
        self.draft.end_transaction();
    }

    pub fn set_voters(&mut self, accepted: &BTreeSet<NodeId>) {
        let (committed, known) = (&self.context.consensus.voters().committed, &self.state().voters);
        if (committed, accepted) == (&known.committed, &known.accepted) {
            return;
        }
        let voters = Arc::new(Voters { committed: committed.clone(), accepted: accepted.clone() });
        let absent = self.context.ledger.accepted().absentees.iter().map(|(&id, _)| id);
        for id in absent.filter(|&id| !voters.contains(id)) {
            self.change(Change::Absent { id, absentee: None });
        }
        self.change(Change::Voters(voters));
        self.draft.end_transaction();
    }

    pub fn place(&mut self) {
        if self.placer.deadline() <= self.context.now && !self.state().is_quarantined() {
            self.placer.work(&mut self.draft, self.context.now);
            self.draft.end_transaction();
        }
    }

    pub fn run(&mut self, task: Task) -> Answer {
        let before = self.draft.changes().len();
        let outcome = match task.work {
            _ if self.context.now > task.deadline => too_late().into(),
            Work::Request(Request { operation, sender: Some(sender), .. }) => self.run_once(operation, *sender),
            Work::Request(request) => self.execute(request.operation, None),
            Work::AddServer(join) => Outcome::Verdict(self.add_member(*join).into()),
            Work::FinishJoin(id) => Outcome::Verdict(self.finish_join(id).into()),
            Work::Update(update) => {
                let transaction = update(self.state()).and_then(|transaction| transaction.check().map(|_| transaction));
                Outcome::Verdict(transaction.and_then(|transaction| self.transact(transaction)).into())
            }
        };
        self.draft.end_transaction();
        Answer { reply: task.reply, outcome, changed_state: self.draft.changes().len() > before }
    }

    /// Runs a numbered request, unless an earlier attempt has been decided.
    fn run_once(&mut self, operation: Operation, sender: Sender) -> Outcome {
        let Sender { credential, number, lowest_open, retry } = sender;
        let lease = credential.lease;
        let forgotten = self.state().forgotten.get(&lease).copied().unwrap_or(0);
        if self.state().lease_of(credential).is_err() || number < forgotten {
            return Reason::SenderExpired.because("the sender's lease has ended, or has forgotten this request").into();
        }
        if let Some(verdict) = self.state().verdicts.get(&(lease, number)) {
            return Outcome::Verdict(verdict.clone());
        }
        if number.checked_sub(lowest_open).is_none_or(|ahead| ahead >= limits::REQUEST_WINDOW) {
            let window = limits::REQUEST_WINDOW;
            let why = format_args!("a request's number must be from 0 to {window} above the lowest open one");
            return Reason::Invalid.because(why).into();
        }

        let before = self.draft.changes().len();
        let outcome = self.execute(operation, Some(lease));
        let changed_state = self.draft.changes().len() > before;
        let verdict = match &outcome {
            Outcome::Verdict(Verdict::Refused(refusal)) if refusal.reason.is_passing() => None,
            // A retry's refusal is kept too, or a delayed first attempt could apply after it.
            Outcome::Verdict(verdict) => (changed_state || retry).then(|| verdict.clone()),
            _ => changed_state.then(|| Verdict::committed(self.state().revision())),
        };
        if let Some(verdict) = verdict.filter(|_| self.state().leases.get(&lease).is_some()) {
            self.change(Change::Remember { lease, number, verdict });
            if lowest_open >= forgotten.saturating_add(FORGET_STEP) {
                self.change(Change::Forget { lease, below: lowest_open });
            }
        }
        outcome
    }

    fn execute(&mut self, operation: Operation, sender: Option<LeaseId>) -> Outcome {
        let result =
            match operation {
                _ if gives_ownership(&operation) && self.state().is_quarantined() => Err(Reason::Busy
                    .because("the cluster was restored, and waits for its former owners' leases to run out")),
                Operation::Transact(transaction) => self.transact(transaction),
                Operation::DeletePrefix(prefix) => self.delete_some(&prefix),
                Operation::Claim { credential, lock, token, value, wait } => {
                    self.claim(credential, lock, token, value, wait)
                }
                Operation::Release { credential, lock, token } => self.release(credential, lock, token),
                Operation::Join(join) if !join.profile.is_server() => self.add_member(*join),
                Operation::Leave(credential) => self.leave(credential),
                Operation::TakeLease { length, secret } => {
                    self.add_lease(length, secret, None);
                    self.committed()
                }
                Operation::Revoke(lease) => self.revoke(lease),
                Operation::Describe { set, remove, ready } => self.describe(sender, &set, &remove, ready),
                Operation::Send { topic, payload } => {
                    let member = sender.and_then(|lease| self.state().member_of(lease));
                    let sender = member.map(|member| member.profile.name.clone()).unwrap_or_default();
                    self.change(Change::Event(Arc::new(CustomEvent { topic, payload, sender })));
                    self.committed()
                }
                Operation::Configure(changes) => self.configure(changes),
                Operation::Exclude(nodes) => self.exclude(nodes),
                Operation::ClearExclusions => self.clear_exclusions(),
                Operation::Placement(request) => {
                    return placing::execute(*request, sender, &mut self.draft, self.placer, self.context.now);
                }
                other => Err(Reason::Invalid.because(format_args!("this {} can't be forwarded", other.variant()))),
            };
        Outcome::Verdict(result.into())
    }
}

fn gives_ownership(operation: &Operation) -> bool {
    matches!(operation, Operation::Claim { .. } | Operation::Placement(_)) && operation.needs() > Access::Read
}

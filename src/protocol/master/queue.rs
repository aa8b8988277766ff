//! The master's task queue.

use super::super::context::Context;
use super::super::{ConnId, Failure, Notice, Ticket, UpdateFn};
use crate::state::{NodeId, Reason, Refusal, Time, Verdict};
use crate::wire::{Join, Message, Operation, Outcome, PendingTask, Priority, Request};
use std::collections::VecDeque;
use std::time::Duration;

const MAX_BYTES: usize = 256 << 20;
const MAX_LISTED: usize = 1000;

#[derive(Default)]
pub struct Queue {
    by_priority: [VecDeque<Task>; 5],
    bytes: usize,
    pushed: u64,
}

pub struct Task {
    pub work: Work,
    pub reply: Reply,
    pub deadline: Time,
    priority: Priority,
    order: u64,
    since: Time,
    bytes: usize,
}

pub enum Work {
    Request(Request),
    AddServer(Box<Join>),
    FinishJoin(NodeId),
    Update(UpdateFn),
}

/// Who waits for a task.
#[derive(Clone, Copy)]
pub enum Reply {
    Router(ConnId, u64),
    Application(Ticket),
    Applicant(NodeId),
}

/// A task's result, which holds only if its batch commits.
pub struct Answer {
    pub reply: Reply,
    pub outcome: Outcome,
    pub changed_state: bool,
}

pub fn priority_of(operation: &Operation) -> Priority {
    match operation {
        Operation::Leave(_) | Operation::Revoke(_) => Priority::Immediate,
        Operation::Join(_) | Operation::TakeLease { .. } => Priority::Urgent,
        Operation::Configure(_) | Operation::Exclude(_) | Operation::ClearExclusions => Priority::High,
        _ => Priority::Normal,
    }
}

pub fn too_late() -> Refusal {
    Reason::Busy.because("the task waited in the master's queue past its deadline")
}

impl Queue {
    pub fn push(
        &mut self,
        context: &mut Context,
        work: Work,
        reply: Reply,
        priority: Priority,
        timeout: Duration,
        bytes: usize,
    ) {
        if self.bytes > MAX_BYTES && !matches!(reply, Reply::Applicant(_)) {
            return reply.send(context, Reason::Busy.because("the master's queue is full").into());
        }
        (self.bytes, self.pushed) = (self.bytes + bytes, self.pushed + 1);
        let (since, order) = (context.now, self.pushed);
        let task = Task { work, reply, deadline: since + timeout, priority, order, since, bytes };
        self.by_priority[priority as usize].push_back(task);
    }

    pub fn pop(&mut self) -> Option<Task> {
        let task = self.by_priority.iter_mut().find_map(VecDeque::pop_front)?;
        self.bytes -= task.bytes;
        Some(task)
    }

    /// Refuses what has waited too long, even while no batch can start.
    pub fn expire(&mut self, context: &mut Context) {
        for tasks in &mut self.by_priority {
            tasks.retain(|task| {
                if context.now > task.deadline {
                    self.bytes -= task.bytes;
                    task.reply.send(context, too_late().into());
                }
                context.now <= task.deadline
            });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_priority.iter().all(VecDeque::is_empty)
    }

    /// Whether a batch must not wait for more: it would be full, or a task ranks above writes.
    pub fn is_pressing(&self, context: &Context) -> bool {
        self.bytes >= context.options.batch_bytes
            || self.by_priority[..Priority::Normal as usize].iter().any(|tasks| !tasks.is_empty())
    }

    pub fn len(&self) -> usize {
        self.by_priority.iter().map(VecDeque::len).sum()
    }

    pub fn list(&self, now: Time) -> Vec<PendingTask> {
        let describe = |task: &Task| {
            let source = match &task.work {
                Work::Request(request) => request.operation.variant(),
                Work::AddServer(_) | Work::FinishJoin(_) => "Join",
                Work::Update(_) => "Update",
            };
            PendingTask { order: task.order, priority: task.priority, source: source.into(), waited: now - task.since }
        };
        self.by_priority.iter().flatten().take(MAX_LISTED).map(describe).collect()
    }
}

impl Reply {
    pub fn send(self, context: &mut Context, outcome: Outcome) {
        match self {
            Self::Router(conn, id) => context.send(conn, Message::Response { id, outcome }),
            Self::Application(ticket) => {
                let result = match outcome {
                    Outcome::Unknown => Err(Failure::Unknown("this node stopped being the master".into())),
                    Outcome::Verdict(Verdict::Refused(refusal)) => Err(Failure::Refused(refusal)),
                    outcome => Ok(outcome),
                };
                context.results.push_back(Notice::Done(ticket, result));
            }
            // It asks the next master by itself.
            Self::Applicant(_) => {}
        }
    }
}

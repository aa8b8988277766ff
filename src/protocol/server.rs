//! A node joined to the session of the application that embeds it, and the order in which the two stop.

use super::{Command, ConnId, Effect, Input, Machine, Node, Notice, Session};
use crate::state::{Time, Verdict};
use crate::wire::Outcome;
use std::time::Duration;

/// How long each step of a stop may take. Nothing is lost if one is cut short.
const STEP_LIMIT: Duration = Duration::from_millis(500);

pub struct Server {
    node: Node,
    session: Session,
    effects: Vec<Effect>,
    spare: Vec<Effect>,
    stop: Option<(Stop, Time)>,
}

#[derive(Clone, Copy)]
enum Stop {
    HandingOver,
    SendingCallersAway,
    Leaving,
}

impl Server {
    pub fn new(node: Node, session: Session) -> Self {
        Self { node, session, effects: Vec::new(), spare: Vec::new(), stop: None }
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    /// Delivers the messages between the two parts, and collects all other effects in order.
    fn relay(&mut self, now: Time) {
        loop {
            let from_node = !self.node.effects().is_empty();
            std::mem::swap(&mut self.spare, if from_node { self.node.effects() } else { self.session.effects() });
            if self.spare.is_empty() {
                return;
            }
            for effect in self.spare.drain(..) {
                match (effect, from_node) {
                    (Effect::Send(ConnId::LOCAL, message), true) => {
                        self.session.handle(now, Input::Message(ConnId::LOCAL, message));
                    }
                    (Effect::Send(ConnId::LOCAL, message), false) => {
                        self.node.handle(now, Input::Message(ConnId::LOCAL, message));
                        continue;
                    }
                    (
                        Effect::Notify(
                            result @ Notice::Done(_, Ok(Outcome::Verdict(Verdict::Committed { revision, .. }))),
                        ),
                        true,
                    ) => self.session.updated(now, revision, result),
                    (effect, _) => {
                        self.effects.push(effect);
                        continue;
                    }
                }
                // What the session tells the application must keep its place among the node's notices.
                let is_notice = |effect: &mut Effect| matches!(effect, Effect::Notify(_));
                self.effects.extend(self.session.effects().extract_if(.., is_notice));
            }
        }
    }

    fn advance_stop(&mut self, now: Time) {
        if let Some((Stop::HandingOver, limit)) = self.stop
            && (now >= limit || self.node.has_lasting_master())
        {
            self.node.send_callers_away();
            self.stop = Some((Stop::SendingCallersAway, now + STEP_LIMIT));
        }
        if let Some((Stop::SendingCallersAway, limit)) = self.stop
            && (now >= limit || !self.node.has_callers() || self.node.master().is_none())
        {
            self.session.command(now, Command::Stop);
            self.stop = Some((Stop::Leaving, Time::NEVER));
        }
    }
}

impl Machine for Server {
    fn handle(&mut self, now: Time, input: Input) {
        self.node.handle(now, input);
        self.relay(now);
    }

    fn command(&mut self, now: Time, command: Command) {
        match command {
            Command::Update { ticket, update, priority, timeout } => {
                self.node.update(now, ticket, update, priority, timeout)
            }
            Command::Stop if self.stop.is_none() => {
                self.node.begin_stop();
                self.stop = Some((Stop::HandingOver, now + STEP_LIMIT));
            }
            Command::Stop => {}
            command => self.session.command(now, command),
        }
        self.relay(now);
    }

    fn flush(&mut self, now: Time) {
        self.session.flush(now);
        self.relay(now);
        self.node.flush(now);
        self.advance_stop(now);
        self.relay(now);
    }

    fn deadline(&self) -> Time {
        self.node.deadline().min(self.session.deadline()).min(self.stop.map_or(Time::NEVER, |(_, limit)| limit))
    }

    fn expects_input_by(&self) -> Time {
        self.node.expects_input_by()
    }

    fn effects(&mut self) -> &mut Vec<Effect> {
        &mut self.effects
    }
}

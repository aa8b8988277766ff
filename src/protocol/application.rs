//! A server's side of its own join. Its session asks as any member does; this carries the request to the master.

use super::ConnId;
use super::context::Context;
use super::options::JoinCheck;
use crate::state::{Member, Refusal, Time};
use crate::wire::{Join, Message};
use std::sync::Arc;
use std::time::Duration;

const RETRY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Application {
    join: Option<Box<Join>>,
    admitted: bool,
    /// Where it was last sent, and when.
    sent: Option<(ConnId, Time)>,
    pub last_refusal: Option<Refusal>,
}

impl Application {
    pub fn renew(&mut self, join: Box<Join>) {
        (self.join, self.admitted) = (Some(join), false);
    }

    /// The server is leaving, and must not be added again.
    pub fn withdraw(&mut self) {
        self.join = None;
    }

    /// Sends the request if it is due. A server that has no master sends it even if it was admitted, because it may
    /// have been removed since, and a repeated join changes nothing.
    pub fn send(&mut self, context: &mut Context, to: ConnId, seeking: bool) {
        let Some(join) = self.join.as_ref().filter(|_| seeking || !self.admitted) else { return };
        if self.sent.is_none_or(|(conn, at)| conn != to || context.now >= at + RETRY) {
            self.sent = Some((to, context.now));
            context.send(to, Message::JoinRequest(join.clone()));
        }
    }

    pub fn validate(&self, context: &mut Context, conn: ConnId, servers: &[Arc<Member>]) {
        let Some(join) = &self.join else { return };
        let check = JoinCheck { joiner: &join.profile, servers, on_master: false };
        let refusal = context.options.validate(&check).err();
        context.send(conn, Message::ValidateJoinAnswer { refusal });
    }

    /// Passes the master's answer on to the session.
    pub fn answered(&mut self, context: &mut Context, message: Message) {
        match &message {
            Message::JoinReceipt { refusal: Some(refusal) } => {
                if self.last_refusal.as_ref() != Some(refusal) && refusal.reason.is_passing() {
                    say!(warn, context, "can't join yet: {refusal}");
                }
                self.last_refusal = Some(refusal.clone());
            }
            Message::NodeAddFinished { .. } => (self.admitted, self.sent, self.last_refusal) = (true, None, None),
            _ => {}
        }
        context.send(ConnId::LOCAL, message);
    }
}

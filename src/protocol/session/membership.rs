//! A member's requests to join.

use super::super::ConnId;
use super::Turn;
use super::routers::Routers;
use crate::state::{Profile, Refusal, Time, Token};
use crate::wire::{Join, Message, Operation};
use std::time::Duration;

const AFTER_REFUSAL: Duration = Duration::from_millis(50);
const AFTER_SILENCE: Duration = Duration::from_secs(2);

pub struct Joiner {
    join: Join,
    has_joined: bool,
    send_at: Time,
    /// Whether there is no way to a master just now, so that `send_at` has to wait.
    is_blocked: bool,
    /// Where the request went before the handshake was answered.
    sent_early: Option<ConnId>,
    last_refusal: Option<Refusal>,
}

impl Joiner {
    pub fn new(profile: Profile, lease: Duration, secret: Token) -> Self {
        let join = Join { profile, lease, secret };
        Self {
            join,
            has_joined: false,
            send_at: Time::default(),
            is_blocked: false,
            sent_early: None,
            last_refusal: None,
        }
    }

    pub fn secret(&self) -> Token {
        self.join.secret
    }

    pub fn has_joined(&self) -> bool {
        self.has_joined
    }

    pub fn last_refusal(&self) -> Option<&Refusal> {
        self.last_refusal.as_ref()
    }

    /// Says whether this is news.
    pub fn finish(&mut self) -> bool {
        (self.send_at, self.last_refusal) = (Time::NEVER, None);
        !std::mem::replace(&mut self.has_joined, true)
    }

    pub fn restart(&mut self) {
        (self.has_joined, self.send_at) = (false, Time::default());
    }

    pub fn put_off(&mut self, now: Time, refusal: Refusal) {
        if !self.has_joined {
            (self.send_at, self.last_refusal) = (now + AFTER_REFUSAL, Some(refusal));
        }
    }

    /// The way to the master has changed.
    pub fn hurry(&mut self, routers: &Routers) {
        let is_under_way = self.sent_early.take().is_some_and(|conn| routers.to_master() == Some(conn));
        if !self.has_joined && !is_under_way {
            self.send_at = Time::default();
        }
    }

    /// Keeps committed changes to the member, so that they outlast an expiry.
    pub fn described(&mut self, operation: &Operation) {
        if let Operation::Describe { set, remove, ready } = operation {
            self.join.profile.describe(set, remove, *ready);
            // A server's node keeps a copy of the request.
            if self.join.profile.is_server() {
                self.send_at = Time::default();
            }
        }
    }

    pub fn flush(&mut self, turn: &mut Turn, routers: &Routers) {
        // A server's own node carries the request to whichever master it finds.
        let conn =
            routers.to_master().or(routers.active().filter(|&conn| conn == ConnId::LOCAL)).or(routers.first_dial());
        self.is_blocked = conn.is_none();
        if let Some(conn) = conn.filter(|_| turn.now >= self.send_at) {
            self.sent_early = routers.first_dial();
            turn.send(conn, Message::JoinRequest(Box::new(self.join.clone())));
            self.send_at = if self.has_joined { Time::NEVER } else { turn.now + AFTER_SILENCE };
        }
    }

    pub fn deadline(&self) -> Time {
        if self.is_blocked { Time::NEVER } else { self.send_at }
    }
}

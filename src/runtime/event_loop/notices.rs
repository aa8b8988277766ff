//! What the machines tell the application. It is handed over in bunches and in order, since waking a thread for each
//! notice costs more than the notice does.

use super::super::clock;
use super::{BURST_PATIENCE, Loop};
use crate::protocol::Notice;

/// In a long turn, readers start on this many updates while the loop reads on.
const BUNCH: usize = 128;

impl Loop {
    pub(super) fn notify(&mut self, id: u64, notice: Notice) {
        let (Notice::Update(ticket, _)
        | Notice::Done(ticket, _)
        | Notice::Granted { ticket, .. }
        | Notice::Leased(ticket, _)) = notice
        else {
            self.tell_recipients();
            if let Some(guest) = self.guests.get_mut(&id) {
                guest.observe(notice, &self.wakeups, &mut self.replaced);
            }
            if self.wakeups.count() >= BUNCH {
                self.wakeups.wake_all();
            }
            return;
        };
        let Some(recipient) = self.guests.get_mut(&id).and_then(|guest| guest.recipient(ticket, &notice)) else {
            return;
        };
        let is_update = matches!(notice, Notice::Update(..));
        self.notices.push((recipient, notice));
        if is_update && self.notices.len() >= BUNCH {
            self.hand_over_notices();
        }
    }

    /// Readers need not wait for the end of the turn. Results do: the calls that they bring should find the loop asleep.
    pub(super) fn hand_over_updates(&mut self) {
        if self.notices.iter().all(|(_, notice)| matches!(notice, Notice::Update(..))) {
            self.hand_over_notices();
        }
    }

    pub(super) fn hand_over_notices(&mut self) {
        self.tell_recipients();
        self.wakeups.wake_all();
    }

    fn tell_recipients(&mut self) {
        let results = self.notices.iter().filter(|(_, notice)| !matches!(notice, Notice::Update(..))).count();
        if results > 0 {
            self.burst = (self.burst.0 + results, clock::now() + BURST_PATIENCE);
        }
        self.notices.drain(..).for_each(|(recipient, notice)| recipient.hear(notice, Some(&self.wakeups)));
    }
}

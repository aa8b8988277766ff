//! A thread with mail for a sleeping loop does the work itself, if that is only to send. Waking the loop would take
//! longer than the work does, and a write would pay for it twice: at its caller, and after each voter's sync.

use super::super::clock;
use super::super::mailbox::Mail;
use super::Loop;
use crate::protocol::{Effect, Input};
use std::time::Duration;

/// A result tends to bring another call. A sleep this short ends before any timer that the call sets.
pub const SLEEP_AFTER_RESULT: Duration = Duration::from_millis(50);

impl Loop {
    /// One may stand in for each sleep, so that the rest of a burst is sent together. No mail overtakes other mail. An
    /// application never stands in for a server, whose turn can run that application's own functions.
    pub fn admit_stand_in(&mut self, id: u64, mail: &Mail) -> bool {
        let is_suitable = self.asleep_until.is_some()
            && match mail {
                Mail::Command(..) => self.guests.get(&id).is_some_and(|guest| guest.disk.is_none()),
                Mail::Input(Input::Stored(_)) => true,
                _ => false,
            };
        if !is_suitable {
            return false;
        }
        let mut inbox = self.handle.0.inbox();
        let is_admitted = inbox.mail.is_empty() && inbox.burst == 0;
        inbox.stand_in = is_admitted.then(|| std::thread::current().id());
        is_admitted
    }

    /// Says whether the loop must be woken for what is left.
    pub fn stand_in(&mut self, id: u64, mail: Mail) -> bool {
        let is_done = self.send_for(id, mail);
        if !is_done {
            self.stir(id);
        }
        self.handle.0.inbox().stand_in = None;
        !is_done
    }

    /// Says whether that was all. It opens and closes nothing, since the loop may already hold events for the
    /// connections as they are.
    fn send_for(&mut self, id: u64, mail: Mail) -> bool {
        let (now, asleep_until) = (clock::now(), self.asleep_until.take());
        let Some(guest) = self.guests.get_mut(&id) else { return false };
        let only_sends = |effects: &[Effect]| effects.iter().all(|effect| matches!(effect, Effect::Send(..)));
        match mail {
            Mail::Command(command, recipient) => {
                self.burst.0 = self.burst.0.saturating_sub(1);
                guest.command(now, command, recipient);
            }
            Mail::Input(input) => guest.machine.handle(now, input),
            _ => unreachable!("no other mail is admitted"),
        }
        if only_sends(guest.machine.effects()) {
            guest.machine.flush(now);
        }
        if !only_sends(guest.machine.effects()) {
            return false;
        }

        let deadline = guest.machine.deadline().min(guest.deadline);
        self.carry_out(id);
        // A failure is left for the loop to find.
        self.dirty.retain(|&place| {
            let Some(connection) = self.connections.get_mut(place) else { return false };
            connection.is_dirty = connection.is_paused() || connection.write().is_err();
            connection.is_dirty
        });
        self.set_timer(id, deadline);
        self.dirty.is_empty() && Some(deadline) >= asleep_until
    }
}

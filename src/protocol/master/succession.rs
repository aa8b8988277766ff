//! When a master gives up its place on purpose, and to whom.

use super::super::context::Context;
use super::super::seeker::Cause;
use super::links::Links;
use crate::state::{Term, Time};
use std::time::Duration;

/// How long a handover may hold up writes while it waits for the last commit and for an heir to store it.
const PATIENCE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Succession {
    /// A term in which some server is out of this master's reach.
    pub highest_term: Term,
    stands_again: bool,
    /// Since when it has taken no more tasks.
    retiring: Option<Time>,
}

impl Succession {
    pub fn saw_term(&mut self, context: &Context, term: Term) {
        if term > context.term() {
            self.stand_again(term);
        }
    }

    pub fn stand_again(&mut self, above: Term) {
        (self.highest_term, self.stands_again) = (self.highest_term.max(above), true);
    }

    pub fn is_retiring(&self) -> bool {
        self.retiring.is_some()
    }

    /// An error ends the role.
    pub fn check(&mut self, context: &mut Context, links: &Links, in_flight: bool) -> Result<(), Cause> {
        let Some(why) = self.reason(context, links) else {
            self.retiring = None;
            return Ok(());
        };
        let since = *self.retiring.get_or_insert(context.now);
        let is_late = context.now > since + PATIENCE + 4 * context.round_trip.get();
        let accepted = context.consensus.accepted();
        let is_current =
            |link: &&super::links::Link| link.replica().is_some_and(|replica| replica.stored() == accepted);
        let heir = links.heirs(context).find(is_current).map(|link| link.peer.id);
        let successor = if self.stands_again && !context.stopping { Some(context.me()) } else { heir };
        if (in_flight || successor.is_none()) && !is_late {
            return Ok(());
        }
        say!(info, context, "giving up the master's place: {why}");
        context.count(if self.stands_again { "terms_bumped" } else { "handovers" });
        Err(Cause::Handover(successor))
    }

    fn reason(&self, context: &Context, links: &Links) -> Option<&'static str> {
        let (me, voters) = (&context.options.me, context.consensus.voters());
        if self.stands_again {
            Some("it needs a new term")
        } else if context.is_disk_stalled() && voters.all().any(|id| id != me.id) {
            Some("its disk has stalled")
        } else if !me.roles.leads() {
            // It stays until someone who may lead has its state.
            links.has_heir(context).then_some("it is not meant to lead")
        } else if context.stopping {
            links.has_heir(context).then_some("it is stopping")
        } else {
            let is_out = !context.ledger.base().voters.contains(me.id) && !voters.contains(me.id);
            let is_excluded = context.ledger.base().is_excluded(me.id, &me.name);
            (is_out && is_excluded && links.has_heir(context)).then_some("it is excluded from voting")
        }
    }
}

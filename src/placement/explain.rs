//! Says why a copy is where it is, or is nowhere. It asks the same rules that decide.

use super::Placer;
use super::allocate::Fate;
use super::indices::find_index;
use super::ledger::{Gate, Seat};
use super::rules::{Rule, Seeker};
use crate::state::encoding::{Text, record, union};
use crate::state::routing::{Index, Routing, Shard, ShardCopy, Vacancy};
use crate::state::{ClusterState, NodeId, Reason, Refusal, Time};
use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

record! {
    /// Names a shard's primary, or one of its replicas.
    pub struct CopySelector {
        /// The index's name.
        pub index: Text,
        /// The shard's number.
        pub shard: u32,
        /// Whether the primary is meant. Of several replicas, one that is not active comes first.
        pub primary: bool,
        /// The name or id of the server that has it.
        pub node: Option<Text>,
    }

    /// What one rule says about a copy and a server.
    pub struct Decision {
        /// The rule's name, such as `same_shard`, `filter`, `awareness`, `shards_limit` or `throttling`.
        pub rule: Text,
        /// Its answer.
        pub answer: Answer,
        /// The reason, for people.
        pub why: Text,
    }

    /// What all rules say about a copy and one server.
    pub struct ServerDecision {
        /// The server's id.
        pub node: NodeId,
        /// The server's name.
        pub name: Text,
        /// The worst of the rules' answers.
        pub answer: Answer,
        /// 1 for the emptiest server, and so on.
        pub rank: u32,
        /// Whether moving the copy here would even out the load.
        pub evens_out: bool,
        /// Every rule's decision.
        pub decisions: Vec<Decision>,
    }

    /// Why a copy is where it is, or is nowhere.
    pub struct Explanation {
        /// Its index.
        pub index: Arc<Index>,
        /// Its shard.
        pub shard: Arc<Shard>,
        /// Its position among the shard's copies. 0 is the primary.
        pub position: u32,
        /// What comes next for it.
        pub outlook: Outlook,
        /// The same in one sentence, which names any rule that is in the way.
        pub summary: Text,
        /// The servers with the `data` role other than its own, the emptiest first.
        pub servers: Vec<ServerDecision>,
        /// What the settings say about moving it to even out the load.
        pub rebalance: Decision,
        /// Whether it may stay on its server, if it has one.
        pub current: Option<ServerDecision>,
        /// With `Delayed` or `BackingOff`: how much longer it waits.
        pub remaining: Option<Duration>,
    }
}

union! {
    /// A rule's answer. A worse one is greater.
    #[derive(Copy, Eq, PartialOrd, Ord)]
    pub enum Answer {
        /// It may.
        Yes = 1,
        /// It may, but not yet.
        Throttle = 2,
        /// It may not.
        No = 3,
    }

    /// What comes next for a copy.
    #[derive(Copy, Eq)]
    pub enum Outlook {
        /// It has a server.
        Assigned = 1,
        /// It is about to get one.
        Ready = 2,
        /// It waits for other recoveries, or for its primary.
        Throttled = 3,
        /// It waits for its server to come back.
        Delayed = 4,
        /// It has failed, and waits for the next attempt.
        BackingOff = 5,
        /// No server may take it.
        Refused = 6,
        /// It is a primary, and no server that has an in-sync copy is there.
        NoInSyncCopy = 7,
    }
}

impl Explanation {
    /// The copy that it is about.
    pub fn copy(&self) -> Option<&ShardCopy> {
        self.shard.copies.get(self.position as usize)
    }
}

impl Decision {
    pub(super) fn new(rule: &str, answer: Answer, why: impl Display) -> Self {
        Self { rule: rule.into(), answer, why: why.to_string().into() }
    }

    fn either(rule: &str, objection: Option<(Answer, String)>, otherwise: &str) -> Self {
        objection.map_or_else(|| Self::new(rule, Answer::Yes, otherwise), |(answer, why)| Self::new(rule, answer, why))
    }
}

impl Placer {
    /// Without a selector, explains the first unassigned copy.
    pub fn explain(
        &mut self,
        state: &ClusterState,
        which: Option<&CopySelector>,
        now: Time,
    ) -> Result<Explanation, Refusal> {
        self.prepare(state)?;
        let (shard, position) = match which {
            Some(which) => select(state, which)?,
            None => self.first_unassigned(&state.routing)?,
        };
        // Its own reservation must not count against it.
        let plan = self.plans.of(shard.id).iter().find(|plan| plan.position == position).map(|plan| plan.seat);
        plan.inspect(|&seat| self.ledger.count_copy(shard.id.index, position, seat, -1));
        let explanation = self.explain_copy(&state.routing, shard.clone(), position, plan, now);
        plan.inspect(|&seat| self.ledger.count_copy(shard.id.index, position, seat, 1));
        Ok(explanation)
    }

    fn first_unassigned(&self, routing: &Routing) -> Result<(Arc<Shard>, usize), Refusal> {
        let vacant =
            |shard: &Arc<Shard>| Some((shard.clone(), shard.copies.iter().position(|copy| copy.holder().is_none())?));
        let known = self.blocked.iter().copied().chain(self.plans.shards()).filter_map(|id| routing.shard(id));
        let mut shards = known.chain(routing.shards_from(std::ops::Bound::Unbounded));
        let found = (routing.health().unassigned > 0).then(|| shards.find_map(vacant)).flatten();
        found.ok_or_else(|| Reason::Invalid.because("no copy is unassigned; name an index and a shard to explain"))
    }

    fn explain_copy(
        &self,
        routing: &Routing,
        shard: Arc<Shard>,
        position: usize,
        plan: Option<Seat>,
        now: Time,
    ) -> Explanation {
        let (seeker, copy) = (self.seeker(&shard, position), &shard.copies[position]);
        let own = copy.holder().and_then(|holder| self.ledger.seat_of(holder.node));
        let mut seats: Vec<_> =
            (0..self.ledger.nodes.len()).filter(|&seat| self.ledger.nodes[seat].member.is_some()).collect();
        seats.sort_by_key(|&seat| self.weight(&seeker, seat));
        let (mut servers, mut current) = (Vec::new(), None);
        for (rank, seat) in (1..).zip(seats) {
            let decisions = match Some(seat) == own {
                true => self.decisions_on_staying(&shard, position, seat),
                false => self.decisions(&seeker, seat, false),
            };
            let evens_out =
                |own| [false, true].into_iter().any(|totals| self.evens_out(seeker.index, own, seat, totals));
            let server = ServerDecision {
                node: self.ledger.nodes[seat].id,
                name: self.name(seat).into(),
                answer: worst(&decisions),
                rank,
                evens_out: own.is_some_and(evens_out),
                decisions,
            };
            if Some(seat) == own { current = Some(server) } else { servers.push(server) }
        }
        let (outlook, summary, until) = match copy {
            ShardCopy::Unassigned(vacancy) => self.outlook(&shard, position, vacancy, plan, &servers, now),
            _ => (Outlook::Assigned, assigned_summary(copy, current.as_ref(), &servers), None),
        };
        let disabled = (!self.may_rebalance(&shard, position)).then_some("routing.rebalance.enable");
        let held_by =
            disabled.or(self.balance_held_by(routing)).map(|key| (Answer::No, format!("`{key}` holds it back")));
        Explanation {
            index: seeker.index.index.clone(),
            shard: shard.clone(),
            position: position as u32,
            outlook,
            summary: summary.into(),
            servers,
            rebalance: Decision::either("rebalance", held_by, "it may move to even out the load"),
            current,
            remaining: until.map(|until| until - now),
        }
    }

    fn outlook(
        &self,
        shard: &Shard,
        position: usize,
        vacancy: &Vacancy,
        plan: Option<Seat>,
        servers: &[ServerDecision],
        now: Time,
    ) -> (Outlook, String, Option<Time>) {
        let seconds = |until: Time| (until - now).as_secs_f64();
        match self.fate(shard, position, vacancy, plan, now) {
            Fate::BacksOff(until) => {
                let (count, detail) = (vacancy.failures, vacancy.detail.as_deref().unwrap_or_default());
                let summary = format!("attempt {count} failed with {detail:?}; the next is in {:.1}s", seconds(until));
                (Outlook::BackingOff, summary, Some(until))
            }
            Fate::Delayed(until) => {
                let key = "index.unassigned.node_left.delayed_timeout";
                let summary = format!("it waits {:.1}s more for its server to come back (`{key}`)", seconds(until));
                (Outlook::Delayed, summary, Some(until))
            }
            Fate::NoInSyncCopy => {
                let nodes = Vec::from_iter(shard.in_sync.values().map(NodeId::to_string)).join(" or ");
                let summary = format!(
                    "no server with an in-sync copy is there; bring back {nodes}, or accept the loss of data with \
                     `allocate_stale_primary` or `allocate_empty_primary`"
                );
                (Outlook::NoInSyncCopy, summary, None)
            }
            Fate::Disabled | Fate::Refused { .. } => (Outlook::Refused, refusals(servers), None),
            Fate::Goes(seat) => match self.throttle(shard, position, seat) {
                Some(why) => (Outlook::Throttled, format!("it waits to go to {:?}: {why}", self.name(seat)), None),
                None => (Outlook::Ready, format!("it is about to go to {:?}", self.name(seat)), None),
            },
        }
    }

    /// Every rule's say on a copy going to a server. An operator's command overrides `enable`.
    pub(super) fn decisions(&self, seeker: &Seeker<'_>, seat: Seat, commanded: bool) -> Vec<Decision> {
        let Seeker { shard, position, .. } = *seeker;
        let mut decisions = Vec::new();
        if position == 0 && shard.copies[0].holder().is_none() && !shard.in_sync.is_empty() {
            let is_stored = shard.in_sync.values().any(|node| *node == self.ledger.nodes[seat].id);
            let lacks = (!is_stored).then(|| (Answer::No, "it has no in-sync copy on disk".into()));
            decisions.push(Decision::either("in_sync_copy", lacks, "it has an in-sync copy on disk"));
            decisions.push(self.decide(Rule::Usable, seeker, seat));
        } else {
            let is_enabled = commanded || self.is_enabled(shard, position);
            let off = (!is_enabled).then(|| (Answer::No, "`routing.allocation.enable` holds it back".into()));
            decisions.push(Decision::either("enable", off, "it may be placed"));
            decisions.extend(self.rules().map(|rule| self.decide(rule, seeker, seat)));
        }
        let throttle = self.throttle(shard, position, seat).map(|why| (Answer::Throttle, why));
        decisions.push(Decision::either("throttling", throttle, "there is room for another recovery"));
        decisions
    }

    fn decisions_on_staying(&self, shard: &Shard, position: usize, seat: Seat) -> Vec<Decision> {
        let resident = self.resident(shard, position);
        self.rules_for_staying().map(|rule| self.decide(rule, &resident, seat)).collect()
    }

    fn throttle(&self, shard: &Shard, position: usize, seat: Seat) -> Option<String> {
        let Some(gates) = self.gates(shard, position, seat) else {
            return Some("its primary is not in service".into());
        };
        let (busy, gate) = self.ledger.closed(gates)?;
        let key = match gate {
            Gate::Primaries => "node_initial_primaries_recoveries",
            Gate::Incoming => "node_concurrent_incoming_recoveries",
            Gate::Outgoing => "node_concurrent_outgoing_recoveries",
        };
        let limit = self.ledger.policy.recoveries[gate as usize];
        Some(format!("{:?} is at its limit of {limit} (`cluster.routing.allocation.{key}`)", self.name(busy)))
    }

    pub(super) fn decide(&self, rule: Rule, seeker: &Seeker<'_>, seat: Seat) -> Decision {
        let (name, agreement) = match rule {
            Rule::Usable => ("node_ready", "the server is reachable and ready"),
            Rule::SameShard => ("same_shard", "the server has no copy of this shard"),
            Rule::Filter => ("filter", "the server passes all filters"),
            Rule::Custom(rule) => (self.rules.custom[rule].0.as_str(), "the application agrees"),
            Rule::Awareness => ("awareness", "the copies stay spread over the awareness attributes"),
            Rule::IndexLimit => ("shards_limit", "the server is within the index's limit"),
            Rule::NodeLimit => ("shards_limit", "the server is within the cluster's limit"),
        };
        let objection = self.breaks(rule, seeker, seat).then(|| self.grounds(rule, seeker, seat).unwrap_or_default());
        Decision::either(name, objection.map(|why| (Answer::No, why)), agreement)
    }

    fn grounds(&self, rule: Rule, seeker: &Seeker<'_>, seat: Seat) -> Option<String> {
        let (member, policy) = (self.ledger.nodes[seat].member.as_ref()?, &self.ledger.policy);
        let limit = |scope, limit| {
            format!("the server is at its limit of {limit} (`{scope}.routing.allocation.total_shards_per_node`)")
        };
        Some(match rule {
            Rule::Usable if !member.reachable => "the server is unreachable".into(),
            Rule::Usable if !member.profile.ready => "the server's application is not ready".into(),
            Rule::Usable => "a move to the server has just failed, so the next one waits".into(),
            Rule::SameShard => "the server has a copy of this shard already, or is about to".into(),
            Rule::Filter => {
                let scopes = [("cluster", &policy.filters), ("index", &seeker.index.policy.filters)].into_iter();
                let (scope, (kind, (attribute, values))) =
                    scopes.into_iter().find_map(|(scope, filters)| Some((scope, filters.against(&member.profile)?)))?;
                format!("`{scope}.routing.allocation.{kind}.{attribute}` is {:?}", values.join(","))
            }
            Rule::Custom(rule) => self.ask_application(rule, seeker, seat).err()?,
            Rule::Awareness => {
                let crowded = self.crowded_attribute(seeker, seat)?;
                let (attribute, share) = (&policy.awareness[crowded].0, self.share(seeker.shard, crowded));
                match member.profile.attributes.get(attribute) {
                    Some(value) => {
                        format!("{attribute} {value:?} has its share of this shard's copies, which is {share}")
                    }
                    None => format!("the server lacks the awareness attribute `node.attr.{attribute}`"),
                }
            }
            Rule::IndexLimit => limit("index", seeker.index.policy.per_node),
            Rule::NodeLimit => limit("cluster", policy.per_node),
        })
    }

    fn name(&self, seat: Seat) -> &str {
        self.ledger.nodes[seat].member.as_ref().map_or("", |member| &member.profile.name)
    }
}

pub(super) fn worst(decisions: &[Decision]) -> Answer {
    decisions.iter().map(|decision| decision.answer).max().unwrap_or(Answer::Yes)
}

fn refusals(servers: &[ServerDecision]) -> String {
    let objections = servers.iter().filter_map(|server| server.decisions.iter().find(|one| one.answer == Answer::No));
    let mut named = BTreeSet::new();
    let firsts = objections.filter(|one| named.insert(&one.rule)).map(|one| format!("{} ({})", one.rule, one.why));
    match Vec::from_iter(firsts).join("; ") {
        _ if servers.is_empty() => "no server with the `data` role is there to take it".into(),
        rules => format!("no server may take it: {rules}"),
    }
}

fn assigned_summary(copy: &ShardCopy, current: Option<&ServerDecision>, servers: &[ServerDecision]) -> String {
    let objection = current.and_then(|server| server.decisions.iter().find(|one| one.answer == Answer::No));
    match (copy, objection) {
        (ShardCopy::Initializing { .. }, _) => "its server has yet to report that it has started".into(),
        (ShardCopy::Relocating { .. }, _) => {
            "it is moving, and the target has yet to report that it has started".into()
        }
        (ShardCopy::Releasing { .. }, _) => "its server has yet to step down as primary".into(),
        (_, None) => "it may stay where it is".into(),
        (_, Some(objection)) if servers.iter().all(|server| server.answer == Answer::No) => {
            format!("it should leave, since {}; but {}", objection.why, refusals(servers))
        }
        (_, Some(objection)) => format!("it waits for its turn to leave, since {}", objection.why),
    }
}

pub(super) fn find_shard(state: &ClusterState, index: &str, number: u32) -> Result<Arc<Shard>, Refusal> {
    let index = find_index(state, index)?;
    let (name, last) = (&index.name, index.shards - 1);
    let missing = || Reason::NotFound.because(format_args!("there is no shard {number}: {name:?} has 0 to {last}"));
    state.routing.shard(index.shard(number)).cloned().ok_or_else(missing)
}

fn select(state: &ClusterState, which: &CopySelector) -> Result<(Arc<Shard>, usize), Refusal> {
    let shard = find_shard(state, &which.index, which.shard)?;
    let node = which.node.as_ref().map(|node| super::find_server(state, node)).transpose()?.map(|member| member.id());
    let is_meant = |(position, copy): &(usize, &ShardCopy)| {
        (*position == 0) == which.primary && node.is_none_or(|node| copy.holders().any(|holder| holder.node == node))
    };
    let copies = shard.copies.iter().enumerate().filter(is_meant);
    let found = copies.min_by_key(|(_, copy)| (copy.holder().is_some(), copy.active().is_some()));
    let (position, _) = found.ok_or_else(|| Reason::Invalid.because("the shard has no such copy"))?;
    Ok((shard.clone(), position))
}

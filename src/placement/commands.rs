//! What an operator can do by hand.

use super::explain::{Answer, Decision, find_shard, worst};
use super::ledger::Seat;
use super::lifecycle::lose;
use super::policy::Effective;
use super::rules::{Rule, Seeker};
use super::{Placer, limits};
use crate::state::encoding::{Text, record, union};
use crate::state::routing::{Recovery, Shard, ShardCopy, ShardId, VacancyCause};
use crate::state::settings::{CLUSTER_ROUTING_ALLOCATION_EXCLUDE, Value};
use crate::state::{Change, ClusterState, Draft, Member, Reason, Refusal, Time};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

record! {
    /// Commands that are carried out in order, all or none.
    #[derive(Default)]
    pub struct Reroute {
        /// The commands. Even without any, every copy is checked against the rules again.
        pub commands: Vec<RerouteCommand>,
        /// Only says what would happen.
        pub dry_run: bool,
        /// Skips a command that a rule forbids, instead of refusing the whole request.
        pub explain: bool,
        /// Tries failed copies again at once, instead of after their back-off.
        pub retry_failed: bool,
    }

    /// One thing to do to one shard.
    pub struct RerouteCommand {
        /// The index's name.
        pub index: Text,
        /// The shard's number.
        pub shard: u32,
        /// The name or id of the server that has the copy, or is to get it.
        pub node: Text,
        /// What to do.
        pub action: RerouteAction,
    }

    /// What came of a `Reroute`.
    #[derive(Default)]
    pub struct Rerouted {
        /// For each command, what the rules said. It was skipped if any said no.
        pub decisions: Vec<Vec<Decision>>,
        /// The shards that the commands named, as they are afterwards, or in a dry run would be.
        pub shards: Vec<Arc<Shard>>,
    }
}

union! {
    /// What a command does. It obeys the rules, but not the throttles or `routing.allocation.enable`.
    pub enum RerouteAction {
        /// Moves a started copy to the server with this name or id.
        Move(to: Text) = 1,
        /// Takes the copy off the server, or ends its move there.
        Cancel {
            /// Whether that may be the primary. An active one steps down first.
            allow_primary: bool,
        } = 2,
        /// Assigns an unassigned replica to the server.
        AllocateReplica = 3,
        /// Makes whatever the server has on disk the primary. Writes that it lacks are lost.
        AllocateStalePrimary {
            /// Must be true.
            accept_data_loss: bool,
        } = 4,
        /// Starts an empty primary on the server. All of the shard's data is lost.
        AllocateEmptyPrimary {
            /// Must be true.
            accept_data_loss: bool,
        } = 5,
    }
}

impl Placer {
    pub fn reroute(&mut self, draft: &mut Draft, request: &Reroute, now: Time) -> Result<Rerouted, Refusal> {
        limits::check("commands in one request", request.commands.len(), limits::REROUTE_COMMANDS)?;
        self.prepare(draft.state())?;
        // Each command must see the ones before it, and a late refusal must leave no trace.
        let (mut trial, mut before) = (Draft::on(draft.state()), BTreeMap::new());
        let decisions = request.commands.iter().map(|command| {
            let decisions = self.obey(&mut trial, command, &mut before, now)?;
            match decisions.iter().find(|decision| decision.answer == Answer::No).filter(|_| !request.explain) {
                None => Ok(decisions),
                Some(Decision { rule, why, .. }) => Err(Reason::Invalid.because(format_args!(
                    "the command for shard {} of {:?} breaks the rule {rule}: {why}",
                    command.shard, command.index
                ))),
            }
        });
        let decisions = decisions.collect::<Result<Vec<_>, _>>();
        let shards = Vec::from_iter(before.keys().filter_map(|id| trial.state().routing.shard(*id)).cloned());
        for (old, new) in before.values().zip(&shards) {
            self.recount(new, old);
            self.due.insert(old.id);
            if decisions.is_ok() && !request.dry_run {
                self.change(draft, old, new);
            }
        }
        let decisions = decisions?;
        if !request.dry_run {
            if request.retry_failed {
                self.forgiven = draft.state().revision();
                self.end_rests(Time::NEVER);
            }
            if request.retry_failed || request.commands.is_empty() {
                self.reconsider_all(draft.state());
            }
        }
        Ok(Rerouted { decisions, shards })
    }

    fn obey(
        &mut self,
        trial: &mut Draft,
        command: &RerouteCommand,
        before: &mut BTreeMap<ShardId, Arc<Shard>>,
        now: Time,
    ) -> Result<Vec<Decision>, Refusal> {
        let mut shard = find_shard(trial.state(), &command.index, command.shard)?;
        let seat = self.find_seat(trial.state(), &command.node)?;
        before.entry(shard.id).or_insert_with(|| shard.clone());
        self.forget(shard.id);
        let no = |why: &str| Ok(vec![Decision::new("command", Answer::No, why)]);
        let node = self.ledger.nodes[seat].id;
        let there = shard.find(|holder| holder.node == node);
        let (position, to, forced) = match (&command.action, there) {
            (RerouteAction::Move(_) | RerouteAction::Cancel { .. }, None) => {
                let RerouteCommand { index, shard, node, .. } = command;
                return Err(Reason::Invalid.because(format_args!("{node:?} has no copy of shard {shard} of {index:?}")));
            }
            (RerouteAction::Cancel { allow_primary }, Some((position, holder))) => {
                let mut new = Shard::clone(&shard);
                let is_primary = position == 0 && shard.copies[0].holder() == Some(&holder);
                if is_primary && !allow_primary {
                    return no("the copy is the primary; set `allow_primary` to cancel it");
                } else if is_primary && shard.primary().is_some() {
                    if !matches!(shard.copies[0], ShardCopy::Releasing { .. }) {
                        new.copies[0] = ShardCopy::Releasing { holder, target: None };
                    }
                } else {
                    let vacancy = self.vacancy(trial, VacancyCause::Cancelled, Some(node), now);
                    lose(&mut new, position, holder, vacancy, trial.state(), &BTreeSet::new());
                }
                self.change(trial, &shard, &new);
                return Ok(vec![Decision::new("command", Answer::Yes, "the copy can be cancelled")]);
            }
            (RerouteAction::Move(to), Some((position, _))) => {
                let to = self.find_seat(trial.state(), to)?;
                if !matches!(shard.copies[position], ShardCopy::Started(_)) || self.source(&shard).is_none() {
                    return no("only a started copy can move, and only while its primary is in service");
                }
                (position, to, None)
            }
            (RerouteAction::AllocateReplica, _) => {
                let vacant = (1..shard.copies.len()).filter(|&position| shard.copies[position].holder().is_none());
                match vacant.min_by_key(|&position| self.ledger.spot(&shard.copies[position]) != Some(seat)) {
                    None => return no("no replica is unassigned"),
                    Some(_) if self.source(&shard).is_none() => return no("the primary is not in service"),
                    Some(position) => (position, seat, None),
                }
            }
            (
                RerouteAction::AllocateStalePrimary { accept_data_loss }
                | RerouteAction::AllocateEmptyPrimary { accept_data_loss },
                _,
            ) => match command.action {
                _ if shard.holders().next().is_some() => return no("the primary is assigned already"),
                _ if !accept_data_loss => return no("it can lose data; set `accept_data_loss` to confirm"),
                RerouteAction::AllocateStalePrimary { .. } => (0, seat, Some(Recovery::Stale)),
                _ => (0, seat, Some(Recovery::Empty)),
            },
        };
        let seeker = self.seeker(&shard, position);
        let decisions = match forced {
            Some(_) => vec![self.decide(Rule::Usable, &Seeker { others: Vec::new(), ..seeker }, to)],
            None => self.decisions(&seeker, to, true),
        };
        if worst(&decisions) != Answer::No {
            self.send(trial, &mut shard, position, to, forced);
        }
        Ok(decisions)
    }

    /// Adds a server to `cluster.routing.allocation.exclude._name`, or takes it out again.
    pub fn drain(&mut self, draft: &mut Draft, node: &str, drained: bool) -> Result<(), Refusal> {
        let (state, setting) = (draft.state(), &CLUSTER_ROUTING_ALLOCATION_EXCLUDE);
        let key = Text::from(setting.name().replace('*', "_name"));
        let old = setting.read(Effective::of(state, &self.rules.settings).text(&key));
        let name = match find_server(state, node) {
            Ok(member) => member.profile.name.to_string(),
            Err(_) if old.iter().any(|listed| listed == node) => node.into(),
            Err(refusal) => return Err(refusal),
        };
        if name.contains('*') || Vec::<String>::parse(&name) != Ok(vec![name.clone()]) {
            let remedy = "exclude it by `cluster.routing.allocation.exclude._id` instead";
            return Err(Reason::Invalid.because(format_args!("a filter can't hold the name {name:?}; {remedy}")));
        }
        if old.contains(&name) != drained {
            let names =
                Vec::from_iter(old.into_iter().filter(|listed| *listed != name).chain(drained.then(|| name.clone())));
            let transient = state.settings.get(&(true, key.clone())).is_some();
            let hides_another = transient || self.rules.settings.iter().any(|(own, _)| own == key);
            let value = (!names.is_empty() || hides_another).then(|| names.render().into());
            let change = Change::Setting { transient, key, value };
            self.observe(&change);
            draft.change(change);
        }
        Ok(())
    }

    fn find_seat(&self, state: &ClusterState, node: &str) -> Result<Seat, Refusal> {
        let seat = self.ledger.seat_of(find_server(state, node)?.id());
        let lacks_role =
            || Reason::Invalid.because(format_args!("{node:?} is not an active server with the `data` role"));
        seat.filter(|&seat| self.ledger.nodes[seat].member.is_some()).ok_or_else(lacks_role)
    }
}

/// The one server with this name or id.
pub fn find_server<'a>(state: &'a ClusterState, node: &str) -> Result<&'a Arc<Member>, Refusal> {
    let id = u64::from_str_radix(node, 16).ok().filter(|_| node.len() == 16);
    let mut found = state.servers.values().filter(|member| member.profile.name == node || Some(member.id().0.0) == id);
    let node = limits::excerpt(node);
    match (found.next(), found.next()) {
        (Some(member), None) => Ok(member),
        (None, _) => Err(Reason::Invalid.because(format_args!("no server has the name or id {node:?}"))),
        _ => Err(Reason::Invalid.because(format_args!("several servers have the name {node:?}; give the id of one"))),
    }
}

//! Why there is no master, in words.

use super::super::context::Context;
use super::{Seeker, bootstrap};
use crate::state::{NodeId, Printable};
use std::collections::BTreeSet;

/// A long seed list must not make a log line of any length.
const MAX_LISTED: usize = 20;

impl Seeker {
    /// Who is needed, who was found, and what each address answered.
    pub fn diagnosis(&self, context: &Context) -> String {
        let mut tried: Vec<String> = (self.peers.targets().take(MAX_LISTED))
            .map(|(address, target)| match (&target.peer, &target.standing, &target.failure) {
                (Some(peer), Some((standing, _)), _) => match &standing.master {
                    Some(master) if master.id == peer.id => format!("{peer} is the master"),
                    Some(master) => format!("{peer} follows {master}"),
                    None if standing.accepted.is_none() => format!("{peer} has no state"),
                    None if !standing.ready => format!("{peer} is waiting for its disk"),
                    None => format!("{peer} has no master, and holds {}", standing.accepted),
                },
                (.., Some(failure)) => format!("{address}: {failure}"),
                _ => format!("{address}: no answer yet"),
            })
            .collect();
        let untold = self.peers.targets().count() - tried.len();
        tried.extend((untold > 0).then(|| format!("{untold} more")));
        tried.extend(self.seed_problems.iter().take(MAX_LISTED).map(|(source, why)| format!("{source}: {why}")));
        let tried =
            if tried.is_empty() { "nothing, as there are no other seed addresses".into() } else { tried.join("; ") };
        Printable(&format!("{}. Tried: {tried}", self.obstacle(context))).to_string()
    }

    fn obstacle(&self, context: &Context) -> String {
        if context.is_disk_stalled() {
            return format!("this node's disk has not finished a write in {:.1?}", context.journal.delay(context.now));
        }
        if self.peers.master().is_some() {
            return "this node has found a master, and waits for it to connect back".into();
        }
        if context.consensus.accepted().is_none() {
            let why = bootstrap::founders(context, &self.peers).err();
            return format!(
                "this node is in no cluster yet: {}",
                why.as_deref().unwrap_or("it is looking up its seeds")
            );
        }
        let found: BTreeSet<NodeId> =
            self.peers.answers(context).map(|(peer, _)| peer.id).chain([context.me()]).collect();
        let name = |id: &NodeId| context.ledger.accepted().peer(*id).map_or(id.to_string(), |peer| peer.name.into());
        let needs = |voters: &BTreeSet<NodeId>| {
            let all: Vec<_> = voters.iter().map(name).collect();
            let here: Vec<_> = voters.intersection(&found).map(name).collect();
            format!("{} of the voters [{}], and found [{}]", voters.len() / 2 + 1, all.join(", "), here.join(", "))
        };
        let voters = context.consensus.voters();
        let mut text = format!("an election needs {}", needs(&voters.accepted));
        if voters.committed != voters.accepted {
            text += &format!(", and also {}", needs(&voters.committed));
        }
        if let floor @ 1.. = context.tuning.minimum_masters {
            text += &format!("; discovery.zen.minimum_master_nodes asks for {floor} master-eligible nodes");
        }
        text + &format!("; this node holds {}", context.consensus.accepted())
    }
}

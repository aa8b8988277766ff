//! Founding a cluster. Only one node can, and only when it is sure that there is none already.

use super::super::context::Context;
use super::super::disk::Store;
use super::super::options::Bootstrap;
use super::Peers;
use crate::state::{Absentee, Change, Draft, Identity, Peer, Text, Token, Uuid};
use rand::RngExt;
use std::collections::BTreeMap;
use std::sync::Arc;

pub fn initial_nodes(context: &Context) -> &[Text] {
    match &context.options.bootstrap {
        Bootstrap::Listed(names) => names,
        _ => &[],
    }
}

/// The founding is stored before the term in which it is first published, so it is synced before anyone accepts it.
pub fn try_founding(context: &mut Context, peers: &Peers) {
    if !context.consensus.accepted().is_none() || context.cluster.is_some() {
        return;
    }
    let Ok(founders) = founders(context, peers) else { return };
    let Ok((position, voters)) = context.consensus.found(founders.iter().map(|peer| peer.id).collect()) else { return };
    let uuid = Uuid { high: Token(context.rng.random()), low: Token(context.rng.random()) };
    let name = context.options.cluster_name.clone();
    say!(info, context, "founding the cluster {name:?}, with UUID {uuid} and {} voters", founders.len());

    let mut draft = Draft::on(context.ledger.accepted());
    draft.change(Change::Identity(Arc::new(Identity { name, uuid, predecessors: Vec::new() })));
    draft.change(Change::Protocol(context.options.protocol.oldest));
    draft.change(Change::Voters(voters));
    for peer in founders {
        draft.change(Change::Absent { id: peer.id, absentee: Some(Arc::new(Absentee { peer, expected: true })) });
    }
    let founding = draft.finish(position);
    context.store(Store::Accept(vec![founding.diff.clone()]));
    context.ledger.push(founding);
    context.count("clusters_founded");
}

/// The first voters; or why this node does not found a cluster now.
pub fn founders(context: &Context, peers: &Peers) -> Result<Vec<Peer>, String> {
    let me = &context.options.me;
    if let Some((peer, _)) = peers.answers(context).find(|(_, standing)| !standing.accepted.is_none()) {
        return Err(format!("{peer} belongs to a cluster already, and this node will join it once it has a master"));
    }
    let founders = match &context.options.bootstrap {
        Bootstrap::Never => {
            return Err("it waits to be joined to one. To found a new cluster, list its first master-eligible nodes \
                        in cluster.initial_master_nodes"
                .into());
        }
        Bootstrap::IfAlone | Bootstrap::SingleNode => vec![me.clone()],
        Bootstrap::Listed(names) => listed_founders(context, peers, names)?,
    };
    if !me.roles.master {
        return Err("it lacks the master role, so it can't found one".into());
    }
    // An answer of any age will do here, but a peer that has ever shown a state forbids the founding.
    let clear = |target: &super::peers::Target| match &target.standing {
        Some((standing, _)) => standing.accepted.is_none(),
        None => target.failure.is_some(),
    };
    match peers.targets().find(|(_, target)| !clear(target)) {
        Some((address, _)) => Err(format!("it founds one once {address} has been probed")),
        None => Ok(founders),
    }
}

fn listed_founders(context: &Context, peers: &Peers, names: &[Text]) -> Result<Vec<Peer>, String> {
    const SETTING: &str = "cluster.initial_master_nodes";
    let me = &context.options.me;
    let answers = peers.answers(context).map(|(peer, standing)| (peer.id, (peer, &standing.initial_nodes[..])));
    let found: BTreeMap<_, _> = answers.chain([(me.id, (me, names))]).collect();
    let (mut founders, mut missing) = (Vec::new(), Vec::new());
    for name in names {
        match found.values().filter(|(peer, _)| peer.name == *name).collect::<Vec<_>>()[..] {
            [] => missing.push(name),
            [(peer, _)] if !peer.roles.master => {
                return Err(format!("{peer} is in {SETTING} but lacks the master role"));
            }
            [(peer, list)] if *list != names => {
                return Err(format!("{peer} has {SETTING} {list:?}, but this node has {names:?}; make them the same"));
            }
            [(peer, _)] => founders.push((*peer).clone()),
            [(one, _), (other, _), ..] => return Err(format!("{one} and {other} share a name in {SETTING}")),
        }
    }
    if !missing.is_empty() {
        return Err(format!("founding one needs every node in {SETTING}, and no node named {missing:?} was found"));
    }
    match founders.first() {
        Some(first) if first.id != me.id => Err(format!("it waits for {first} to found one")),
        _ => Ok(founders),
    }
}

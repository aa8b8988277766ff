//! Servers and a client get well-formed messages that are forged, repeated, dropped and reordered.
//!
//! The cluster is real, so each message finds a seeker, a follower, a master or a session in the midst of its work.

mod logger;
mod world;

use crate::maker::Maker;
use quorate::protocol::{Command, Node, Ticket, Wish};
use quorate::state::{Position, Publication, Revision, Topic, Version, encode_chunk};
use quorate::wire::{Access, Greeting, Message, Operation, PROTOCOL, PlacementRequest, Request, Transaction};
use std::sync::LazyLock;
use std::time::Duration;
use world::World;

const MOST_STEPS: u64 = 64;

static TRACES: LazyLock<bool> = LazyLock::new(|| std::env::var_os("QUORATE_FUZZ_TRACE").is_some());

pub fn run(input: &[u8]) {
    logger::install();
    let mut maker = Maker::new(input);
    let (servers, is_member) = (maker.dice.pick(&[1, 2, 3]), !maker.dice.one_in(2));
    let mut world = World::new(maker, servers, is_member);
    if world.maker.dice.one_in(4) {
        let part = Duration::from_micros(50 * world.maker.dice.below(32) as u64);
        world.run(part);
    } else {
        world.run(Duration::from_millis(40));
        assert!(world.hosts[..servers].iter().all(|host| host.node().and_then(Node::master).is_some()), "no cluster");
    }
    for number in 0..MOST_STEPS {
        if world.maker.dice.is_empty() {
            break;
        }
        step(&mut world, number);
        let micros = world.maker.dice.pick(&[1000, 1000, 1000, 1000, 0, 50, 150]);
        if !world.maker.dice.one_in(4) {
            world.run(Duration::from_micros(micros));
        }
    }
    world.run(Duration::from_millis(60));
}

fn step(world: &mut World<'_>, number: u64) {
    let (servers, open) =
        (world.servers(), Vec::from_iter((0..world.ends.len()).filter(|&end| world.ends[end].is_open)));
    let dice = &mut world.maker.dice;
    let (choice, place) = (dice.below(32), dice.byte() as usize);
    let (host, end) = (place % (servers + 1), open.iter().rev().nth(place % open.len().max(1)).copied());
    match (choice, end) {
        (..8, Some(end)) => {
            let message = world.maker.make();
            world.deliver(end, Some(message));
        }
        (8..12, Some(end)) => {
            let request = Request { operation: operation(&mut world.maker), ..world.maker.make() };
            world.deliver(end, Some(Message::Request(request)));
        }
        (12 | 13, _) => publish(world, servers - 1 - place % servers.min(2)),
        (14, Some(end)) => world.ends[end].is_held ^= true,
        (15, Some(end)) => world.deliver(end, None),
        (16, Some(end)) => {
            let inbox = &mut world.ends[end].inbox;
            let message = inbox.remove(dice.below(inbox.len())).filter(|_| !dice.one_in(2));
            message.into_iter().for_each(|message| world.deliver(end, message));
        }
        (17 | 18, _) => visit(world, place % servers),
        (19, _) => world.hosts[host].is_disk_held ^= true,
        (20, _) if dice.one_in(2) => world.kill(host),
        (20, _) => world.restart(host),
        (21, _) if dice.one_in(4) => world.pause(Duration::from_secs(2)),
        (21 | 22, _) => {
            let length = Duration::from_millis(dice.pick(&[60, 60, 400, 1200]));
            world.run(length);
        }
        _ => {
            let command = command(&mut world.maker, number);
            world.command(host, command);
        }
    }
}

/// Connects as a caller, as a known server or as anyone, or does not greet at all.
fn visit(world: &mut World<'_>, host: usize) {
    let access = world.maker.dice.pick(&[Access::Node, Access::Node, Access::Admin, Access::Write, Access::Read]);
    let end = world.connect(host, None, access);
    let server = match world.maker.dice.below(8) {
        ..4 => None,
        4 | 5 => Some(world.peer((host + 1) % world.servers())),
        6 => Some(world.maker.make()),
        _ => return,
    };
    let greeting = Greeting { protocol: PROTOCOL, cluster_name: None, cluster_uuid: None, server, uptime: None };
    world.deliver(end, Some(Message::HandshakeRequest(Box::new(greeting))));
}

/// Sends a follower a state with the right hash that no master made. Then it may have to lead with that state.
fn publish(world: &mut World<'_>, host: usize) {
    let (Some(node), Some(end)) = (world.hosts[host].node(), world.hosts[host].led_on) else { return };
    let Some(base) = node.state() else { return };
    let Publication { mut state, diff, .. } = world.maker.publication(base, node.term());
    if world.maker.dice.one_in(2) {
        if world.maker.dice.one_in(4) {
            state.stamp.revision = Revision(world.maker.dice.number());
            state.seal(Position { version: Version(world.maker.dice.number()), ..state.position() });
        }
        let contents = encode_chunk(&mut state.contents(&Topic::Everything), usize::MAX);
        for (index, body) in [(0, contents), (1, Vec::new())] {
            world.deliver(end, Some(Message::SnapshotChunk { state: state.stamp, index, body: body.into() }));
        }
    } else {
        let committed = if world.maker.dice.one_in(2) { diff.base } else { diff.position() };
        world.deliver(end, Some(Message::Publish { diffs: vec![diff], committed }));
    }
    let master = world.hosts.iter().position(|host| host.node().is_some_and(Node::is_master));
    if let Some(master) = master.filter(|_| !world.maker.dice.one_in(2)) {
        world.restart(master);
        world.run(Duration::from_millis(30));
    }
}

/// Placement has many requests behind one tag.
fn operation(maker: &mut Maker<'_>) -> Operation {
    if maker.dice.one_in(4) { Operation::Placement(Box::new(maker.make::<PlacementRequest>())) } else { maker.make() }
}

fn command(maker: &mut Maker<'_>, number: u64) -> Command {
    let (ticket, earlier) = (Ticket(number), Ticket(number.saturating_sub(1 + maker.dice.below(4) as u64)));
    let timeout = maker.dice.pick(&[Duration::from_secs(1), Duration::from_millis(100), Duration::ZERO, Duration::MAX]);
    let mut flag = || maker.dice.one_in(2);
    let (first, second) = (flag(), flag());
    match maker.dice.below(24) {
        ..12 => Command::Call { ticket, operation: operation(maker), timeout },
        12..15 => {
            let (topics, after) = (vec![maker.make()], maker.dice.one_in(4).then(|| maker.make()));
            Command::Subscribe { ticket, wish: Wish { topics, after, once: first, mirrored: second, timeout } }
        }
        15 => Command::Unsubscribe(earlier),
        16 | 17 => {
            let (name, value) = (maker.dice.pick(&["a", "b", ""]).into(), maker.dice.bytes(3).into());
            Command::Lock { ticket, name, value, wait: first, timeout: second.then_some(timeout) }
        }
        18 => Command::Unlock { lock: earlier, done: first.then_some((ticket, timeout)) },
        19 => Command::TakeLease { ticket, length: Duration::from_secs(maker.dice.number()), timeout },
        20 => Command::EndLease { taken: earlier, done: first.then_some((ticket, timeout)) },
        21 => Command::Report { report: maker.make(), done: first.then_some((ticket, timeout)) },
        22 => {
            let transaction: Transaction = maker.make();
            Command::Update { ticket, update: Box::new(|_| Ok(transaction)), priority: maker.make(), timeout }
        }
        _ => Command::Stop,
    }
}

//! Connections as TCP gives them: in order and without gaps, but late, stuck or cut short.

use std::collections::{BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use quorate::protocol::{ConnId, Input};
use quorate::state::Time;
use quorate::wire::{Access, Decoder, FrameLimit, HELLO, Message, encode_frame};
use rand::RngExt;

use super::host::{Inbound, host_at};
use super::{Event, HostId, World, ms};
use crate::transcript;

const DIALLER: usize = 0;
const LISTENER: usize = 1;

pub struct Network {
    /// One way. Each packet takes this long, and up to `jitter` more.
    pub latency: Duration,
    pub jitter: Duration,
    /// Whether messages pass through the codec. Only then do they have a size.
    pub encodes: bool,
    /// For each direction of each connection.
    pub bytes_per_second: u64,
    /// From which host to which no packet gets through.
    cuts: BTreeSet<(HostId, HostId)>,
    connections: Vec<Connection>,
    /// The ends whose packets wait for a cut to heal.
    stuck: BTreeSet<(usize, usize)>,
}

impl Default for Network {
    fn default() -> Self {
        let (latency, jitter) = (Duration::from_micros(200), Duration::from_micros(300));
        let (cuts, connections, stuck) = Default::default();
        Self { latency, jitter, encodes: true, bytes_per_second: 1 << 30, cuts, connections, stuck }
    }
}

struct Connection {
    address: SocketAddr,
    ends: [End; 2],
    is_black_hole: bool,
}

struct End {
    host: HostId,
    socket: Socket,
    /// What is on its way to this end.
    packets: VecDeque<(Time, Packet)>,
    /// When the sender is free to send the next.
    free_at: Time,
    decoder: Decoder,
}

#[derive(Clone, Copy, PartialEq)]
enum Socket {
    Unaccepted,
    Open(ConnId),
    /// The other end has yet to learn that its process is gone.
    Vanished,
    Closed,
}

pub(super) enum Packet {
    Message(Message),
    Frame(Vec<u8>),
    Close,
}

impl Packet {
    fn bytes(&self) -> u64 {
        if let Self::Frame(frame) = self { frame.len() as u64 } else { 0 }
    }
}

impl World {
    /// Holds up all packets in one direction, until it heals.
    pub fn cut(&mut self, from: HostId, to: HostId) {
        if from != to && self.network.cuts.insert((from, to)) {
            note!("* cut from {} to {}", self.hosts[from].name, self.hosts[to].name);
        }
    }

    /// Cuts these hosts off from all others, both ways.
    pub fn isolate(&mut self, group: &[HostId]) {
        for other in (0..self.hosts.len()).filter(|host| !group.contains(host)) {
            for &host in group {
                self.cut(host, other);
                self.cut(other, host);
            }
        }
    }

    pub fn heal_network(&mut self) {
        note!("* the network heals");
        self.network.cuts.clear();
        self.retransmit();
    }

    /// The connections that a host's process has open, oldest first.
    pub fn connections(&self, host: HostId) -> Vec<usize> {
        let sockets = self.hosts[host].process.iter().flat_map(|process| process.sockets.values());
        sockets.map(|(connection, _)| *connection).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Those of them that it dialled to this other host.
    pub fn dialled(&self, from: HostId, to: HostId) -> Vec<usize> {
        let is_to_it = |&connection: &usize| self.network.connections[connection].ends[LISTENER].host == to;
        self.connections(from).into_iter().filter(is_to_it).collect()
    }

    /// What a host has sent and the network still holds.
    pub fn bytes_in_flight(&self, from: HostId) -> u64 {
        let ends = self.connections(from).into_iter().flat_map(|it| &self.network.connections[it].ends);
        ends.filter(|end| end.host != from).flat_map(|end| &end.packets).map(|(_, packet)| packet.bytes()).sum()
    }

    /// Resets a connection, or lets it swallow all its packets for good.
    pub fn break_connection(&mut self, connection: usize, silently: bool) {
        note!("* #{connection} breaks; silently: {silently}");
        self.network.connections[connection].is_black_hole |= silently;
        for to in [DIALLER, LISTENER] {
            self.network.connections[connection].ends[to].packets.clear();
            self.post(connection, to, Packet::Close);
        }
    }

    /// Holds up what a host sends next on one connection, as a lost packet does.
    pub fn delay_connection(&mut self, connection: usize, from: HostId, delay: Duration) {
        note!("* what {} sends on #{connection} is held up for {delay:?}", self.hosts[from].name);
        for end in self.network.connections[connection].ends.iter_mut().filter(|end| end.host != from) {
            end.free_at = end.free_at.max(self.now + delay);
        }
    }

    pub(super) fn retransmit(&mut self) {
        for (connection, to) in std::mem::take(&mut self.network.stuck) {
            let at = self.now + self.up_to(ms(200));
            self.schedule(at, Event::Arrival { connection, to });
        }
    }

    pub(super) fn dial(&mut self, host: HostId, conn: ConnId, address: SocketAddr) {
        // Nothing is sent before the connection is made, which takes a round trip.
        let free_at = self.now + 2 * self.network.latency;
        let end = |host, socket| {
            let mut decoder = Decoder::default();
            decoder.next(&mut &HELLO[..]).unwrap();
            End { host, socket, packets: VecDeque::new(), free_at, decoder }
        };
        let ends = [end(host, Socket::Open(conn)), end(host_at(address), Socket::Unaccepted)];
        let connection = self.network.connections.len();
        self.network.connections.push(Connection { address, ends, is_black_hole: false });
        self.process(host).unwrap().sockets.insert(conn, (connection, DIALLER));
    }

    fn socket(&mut self, host: HostId, conn: ConnId) -> Option<(usize, usize)> {
        self.process(host)?.sockets.get(&conn).copied()
    }

    pub(super) fn send(&mut self, host: HostId, conn: ConnId, message: Message) {
        let Some((connection, side)) = self.socket(host, conn) else { return };
        let packet = if self.network.encodes {
            let mut frame = Vec::with_capacity(64);
            encode_frame(&message, &mut frame);
            Packet::Frame(frame)
        } else {
            Packet::Message(message)
        };
        let sent = &mut self.hosts[host].sent;
        (sent.messages, sent.bytes) = (sent.messages + 1, sent.bytes + packet.bytes());
        self.post(connection, 1 - side, packet);
    }

    pub(super) fn trust(&mut self, host: HostId, conn: ConnId, limit: FrameLimit) {
        if let Some((connection, side)) = self.socket(host, conn) {
            self.network.connections[connection].ends[side].decoder.limit = limit;
        }
    }

    pub(super) fn close(&mut self, host: HostId, conn: ConnId) {
        if let Some((connection, side)) = self.process(host).and_then(|process| process.sockets.remove(&conn)) {
            self.network.connections[connection].ends[side].socket = Socket::Closed;
            self.post(connection, 1 - side, Packet::Close);
        }
    }

    /// What an ending process had sent may get only part of the way.
    pub(super) fn drop_sockets(&mut self, host: HostId) {
        let Some(process) = self.process(host) else { return };
        for (conn, (connection, side)) in process.sockets.clone() {
            let ends = &mut self.network.connections[connection].ends;
            let packets = &mut ends[1 - side].packets;
            packets.truncate(self.rng.random_range(0..=2 * packets.len()));
            ends[side].socket = Socket::Vanished;
            if self.hosts[host].is_powered {
                self.close(host, conn);
            }
        }
    }

    fn post(&mut self, connection: usize, to: usize, packet: Packet) {
        let flight = self.network.latency + self.up_to(self.network.jitter);

        let sending = Duration::from_micros(packet.bytes() * 1_000_000 / self.network.bytes_per_second);
        let Connection { ends, is_black_hole: false, .. } = &mut self.network.connections[connection] else { return };
        let end = &mut ends[to];
        end.free_at = end.free_at.max(self.now) + sending;
        let at = end.free_at + flight;
        end.packets.push_back((at, packet));
        if end.packets.len() == 1 {
            self.schedule(at, Event::Arrival { connection, to });
        }
    }

    pub(super) fn arrive(&mut self, connection: usize, to: usize) {
        loop {
            let Connection { ends, address, .. } = &mut self.network.connections[connection];
            let (from, host, end) = (ends[1 - to].host, ends[to].host, &mut ends[to]);
            match end.packets.front() {
                None => return,
                Some(&(at, _)) if at > self.now => return self.schedule(at, Event::Arrival { connection, to }),
                Some(_) if !self.hosts[host].is_powered || self.network.cuts.contains(&(from, host)) => {
                    self.network.stuck.insert((connection, to));
                    return;
                }
                Some(_) => {}
            }
            let (_, packet) = end.packets.pop_front().unwrap();
            let (is_its_address, from) = (self.hosts[host].address == *address, self.hosts[from].address);
            match (end.socket, &mut self.hosts[host].process) {
                (Socket::Closed, _) => continue,
                (Socket::Open(_), _) => {}
                (Socket::Unaccepted, Some(process)) if is_its_address && !matches!(packet, Packet::Close) => {
                    let conn = ConnId::accepted(process.accepted);
                    (end.socket, process.accepted) = (Socket::Open(conn), process.accepted + 1);
                    process.sockets.insert(conn, (connection, to));
                    process.inbox.push_back(Inbound::Input(Input::Accepted { conn, from, access: Access::Node }));
                }
                (Socket::Unaccepted | Socket::Vanished, _) => {
                    end.socket = Socket::Closed;
                    self.post(connection, 1 - to, Packet::Close);
                    continue;
                }
            }
            self.deliver(host, Inbound::Packet { connection, to, packet });
        }
    }

    /// Hands a packet to the machine, within its turn.
    pub(super) fn receive(&mut self, host: HostId, connection: usize, to: usize, packet: Packet) {
        let ends = &mut self.network.connections[connection].ends;
        let (from, end) = (ends[1 - to].host, &mut ends[to]);
        let Socket::Open(conn) = end.socket else { return };
        let message = match packet {
            Packet::Message(message) => Some(message),
            Packet::Frame(frame) => Some(end.decoder.next(&mut &frame[..]).unwrap().expect("a whole frame")),
            Packet::Close => None,
        };
        let (sender, receiver) = (&self.hosts[from].name, &self.hosts[host].name);
        note!(
            "  {sender} > {receiver} #{connection} {}",
            message.as_ref().map_or("closed".into(), transcript::message)
        );
        let is_handshake = matches!(message, Some(Message::HandshakeRequest(_) | Message::HandshakeResponse(_)));
        let now = self.hosts[host].clock.read(self.now);
        let process = self.hosts[host].process.as_mut().unwrap();
        let input = message.map(|message| Input::Message(conn, message)).unwrap_or_else(|| {
            end.socket = Socket::Closed;
            process.sockets.remove(&conn);
            Input::Closed(conn, "closed by the other side".into())
        });
        process.machine().handle(now, input);
        // The limit on the next frame depends on it.
        if is_handshake {
            self.carry_out(host);
        }
    }
}

//! A node's connections, and the handshake that opens each.

use super::context::Context;
use super::options::Bootstrap;
use super::{ConnId, Effect};
use crate::state::{Peer, Reason, Refusal, Time, Uuid};
use crate::wire::{Access, FrameLimit, Greeting, Message, Welcome};
use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

#[derive(Default)]
pub struct Connections {
    open: BTreeMap<ConnId, Connection>,
    dials: u64,
    /// Left for the other side to close, until a deadline.
    lingering: VecDeque<(Time, ConnId)>,
}

pub struct Connection {
    pub address: SocketAddr,
    pub access: Access,
    pub stage: Stage,
}

pub enum Stage {
    AwaitingRequest,
    AwaitingResponse,
    Caller,
    Server(Peer),
}

impl Connections {
    pub fn get(&self, conn: ConnId) -> Option<&Connection> {
        self.open.get(&conn)
    }

    pub fn peer(&self, conn: ConnId) -> Option<&Peer> {
        match &self.get(conn)?.stage {
            Stage::Server(peer) => Some(peer),
            _ => None,
        }
    }

    pub fn accept(&mut self, conn: ConnId, address: SocketAddr, access: Access) {
        self.open.insert(conn, Connection { address, access, stage: Stage::AwaitingRequest });
    }

    fn advance(&mut self, conn: ConnId, stage: Stage) {
        self.open.entry(conn).and_modify(|connection| connection.stage = stage);
    }
}

pub fn duplicate_id(peer: &Peer) -> Refusal {
    Reason::DuplicateId.because(format_args!(
        "the node id {} is in use by {peer}, which is running. Was this data directory copied from that node? \
         Start this node on an empty path.data instead, and it will get the state from the cluster",
        peer.id
    ))
}

impl Context {
    pub fn dial(&mut self, address: SocketAddr) -> ConnId {
        let conn = ConnId::dialled(self.connections.dials);
        self.connections.dials += 1;
        // With TLS, the runtime has checked for a node's certificate before anything arrives.
        let connection = Connection { address, access: Access::Node, stage: Stage::AwaitingResponse };
        self.connections.open.insert(conn, connection);
        self.effects.push(Effect::Dial(conn, address));
        let greeting = Greeting {
            protocol: self.options.protocol,
            cluster_name: Some(self.options.cluster_name.clone()),
            cluster_uuid: self.cluster,
            server: Some(self.options.me.clone()),
            uptime: Some(self.now - Time::default()),
        };
        self.send(conn, Message::HandshakeRequest(Box::new(greeting)));
        conn
    }

    pub fn close(&mut self, conn: ConnId) {
        if self.forget(conn) {
            self.effects.push(Effect::Close(conn));
        }
    }

    /// Says whether the connection was open.
    pub fn forget(&mut self, conn: ConnId) -> bool {
        self.journal.forget(conn);
        self.connections.open.remove(&conn).is_some()
    }

    /// Leaves the closing to the other side, so that the last message is read before the close is seen.
    pub fn close_later(&mut self, conn: ConnId) {
        self.connections.lingering.push_back((self.now + Duration::from_secs(1), conn));
    }

    pub fn close_lingering(&mut self) {
        while let Some((_, conn)) = self.connections.lingering.pop_front_if(|(until, _)| *until <= self.now) {
            self.close(conn);
        }
    }

    /// Answers a handshake that is in order.
    pub fn welcome(&mut self, conn: ConnId, greeting: &Greeting, master: Option<Peer>) -> Result<(), Refusal> {
        let protocol = self.check_greeting(greeting)?;
        let (stage, limit) = match &greeting.server {
            Some(peer) => (Stage::Server(peer.clone()), FrameLimit::FromServer),
            None => (Stage::Caller, FrameLimit::FromCaller),
        };
        self.connections.advance(conn, stage);
        self.effects.push(Effect::Trust(conn, limit));
        let welcome = Welcome {
            protocol,
            cluster_name: self.options.cluster_name.clone(),
            server: self.options.me.clone(),
            term: self.term(),
            cluster_uuid: self.cluster,
            master,
        };
        self.send(conn, Message::HandshakeResponse(Box::new(welcome)));
        Ok(())
    }

    pub fn welcomed(&mut self, conn: ConnId, peer: Peer) {
        self.connections.advance(conn, Stage::Server(peer));
        self.effects.push(Effect::Trust(conn, FrameLimit::FromServer));
    }

    /// The clients of a cluster that this one was restored from may carry on. Its servers may not.
    pub fn check_uuid(&self, theirs: Option<Uuid>, is_server: bool) -> Result<(), Refusal> {
        let (Some(ours), Some(theirs)) = (self.cluster, theirs) else { return Ok(()) };
        if ours == theirs || (!is_server && self.ledger.accepted().identity.predecessors.contains(&theirs)) {
            return Ok(());
        }
        Err(Reason::WrongCluster.because(format_args!(
            "{} is in the cluster with UUID {ours}, not {theirs}, and two clusters never merge. Correct the seed \
             addresses; or, to move a server to another cluster, stop it and run `quorate recover detach`",
            self.options.me
        )))
    }

    fn check_greeting(&self, greeting: &Greeting) -> Result<u32, Refusal> {
        let (me, name, ours) = (&self.options.me, &self.options.cluster_name, self.options.protocol);
        let Some(protocol) = ours.agree(greeting.protocol) else {
            return Err(Reason::WrongVersion.because(format_args!(
                "{me} speaks protocol versions {ours}, not {}; upgrade the older side",
                greeting.protocol
            )));
        };
        if let Some(other) = greeting.cluster_name.as_ref().filter(|other| *other != name) {
            return Err(Reason::WrongCluster.because(format_args!(
                "{me} is in the cluster named {name:?}, not {other:?}; correct cluster.name or the seed addresses"
            )));
        }
        self.check_uuid(greeting.cluster_uuid, greeting.server.is_some())?;
        match &greeting.server {
            Some(peer) if peer.id == me.id && peer.incarnation != me.incarnation => Err(duplicate_id(me)),
            Some(_) if self.options.bootstrap == Bootstrap::SingleNode => Err(Reason::WrongCluster
                .because(format_args!("{me} has discovery.type: single-node, and lets no other server join"))),
            None if self.stopping => Err(Reason::Busy.because(format_args!("{me} is stopping"))),
            _ => Ok(protocol),
        }
    }
}

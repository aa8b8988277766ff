//! The rules' surroundings: what the protocol stores, sends and counts, and when.
//!
//! A message that has been sent may arrive at any later time, more than once, or never. That allows three short cuts,
//! which leave out no behaviour:
//!
//! - A store that will finish does so at once, since a late store differs only by later messages. One that will not
//!   finish *stalls* the disk: memory runs ahead, and nothing more is stored or vouched for until the crash.
//! - A candidate counts a ballot as soon as it can, since a vote obliges it to nothing.
//! - Following a master is a late answer to its request for votes, and the report that goes with it repeats a ballot
//!   and an answer that were sent already.

use crate::consensus::{Ballot, Consensus};
use crate::model::Flaw;
use crate::state::{NodeId, Position, Term, Token, Voters};
use std::collections::BTreeSet;
use std::sync::Arc;

pub fn id(node: usize) -> NodeId {
    NodeId(Token(node as u64))
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Node {
    pub rules: Consensus,
    pub disk: Disk,
    pub stalled: bool,
    /// Whether it is the candidate or master of its term.
    pub standing: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Disk {
    pub term: Term,
    pub accepted: Position,
    /// As the accepted state carried them. A commit does not reach the disk.
    pub voters: Arc<Voters>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Message {
    VoteRequest { from: usize, term: Term },
    Vote { from: usize, to: usize, ballot: Ballot },
    Accepted { from: usize, position: Position },
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Publication {
    pub position: Position,
    pub parent: Position,
    pub master: usize,
    pub voters: Arc<Voters>,
    pub committed: bool,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Cluster {
    pub nodes: Vec<Arc<Node>>,
    /// Sorted, as are the next two.
    pub network: Vec<Message>,
    pub published: Arc<Vec<Publication>>,
    pub masters: Vec<(Term, usize)>,
    pub crashes: usize,
    pub changes: usize,
}

fn insert<T: Ord>(sorted: &mut Vec<T>, item: T) {
    if let Err(place) = sorted.binary_search(&item) {
        sorted.insert(place, item);
    }
}

impl Node {
    fn start(node: usize, disk: Disk) -> Arc<Self> {
        let rules = Consensus::new(id(node), disk.term, disk.accepted, disk.voters.clone());
        Arc::new(Self { rules, disk, stalled: false, standing: false })
    }
}

/// Each step gives `None` if the rules forbid it.
impl Cluster {
    /// The first `holders` nodes have the founding state, and the others have none.
    pub fn founded(nodes: usize, voters: BTreeSet<NodeId>, holders: usize) -> Self {
        let mut founder = Node::start(0, Disk::default()).rules.clone();
        let (accepted, voters) = founder.found(voters).expect("it holds no state");
        let founding = Disk { term: Term(0), accepted, voters };
        let start = |node| Node::start(node, if node < holders { founding.clone() } else { Disk::default() });
        let (network, published, masters) = Default::default();
        Self { nodes: (0..nodes).map(start).collect(), network, published, masters, crashes: 0, changes: 0 }
    }

    pub fn stand(&mut self, node: usize, term: Term, flaw: Option<Flaw>) -> Option<()> {
        self.vote(node, node, term, flaw)?;
        // The request does not wait for the disk.
        insert(&mut self.network, Message::VoteRequest { from: node, term });
        Some(())
    }

    pub fn vote(&mut self, from: usize, to: usize, term: Term, flaw: Option<Flaw>) -> Option<()> {
        let node = self.node(from);
        let ballot = node.rules.enter_term(term)?;
        node.standing = from == to;
        if !node.stalled {
            node.disk.term = term;
        }
        let early = if from == to { Flaw::OwnVoteBeforeStore } else { Flaw::VoteBeforeStore };
        if !node.stalled || flaw == Some(early) {
            insert(&mut self.network, Message::Vote { from, to, ballot });
        }
        Some(())
    }

    pub fn publish(&mut self, master: usize, next: &BTreeSet<NodeId>, flaw: Option<Flaw>) -> Option<()> {
        let rules = &mut self.node(master).rules;
        let (parent, is_change) = (rules.accepted(), *next != rules.voters().accepted);
        let (position, voters) = rules.publish(next).ok()?;
        self.changes += usize::from(is_change);
        let published = Arc::make_mut(&mut self.published);
        published.push(Publication { position, parent, master, voters, committed: false });
        published.sort_by_key(|publication| publication.position);
        self.store_accepted(master, flaw);
        Some(())
    }

    pub fn accept(&mut self, follower: usize, position: Position, flaw: Option<Flaw>) -> Option<()> {
        let voters = self.publication(position)?.voters.clone();
        let node = self.node(follower);
        node.rules.accept(position, voters).ok()?;
        node.standing = false;
        self.store_accepted(follower, flaw);
        Some(())
    }

    /// The master reads the answers that have been sent, its own among them only if its disk has given it.
    pub fn commit(&mut self, master: usize) -> Option<()> {
        let rules = &mut Arc::make_mut(&mut self.nodes[master]).rules;
        let committed = self.network.iter().find_map(|message| match *message {
            Message::Accepted { from, position } => rules.count_answer(id(from), position).then_some(position),
            _ => None,
        })?;
        let mut published = Arc::make_mut(&mut self.published).iter_mut();
        published.find(|publication| publication.position == committed)?.committed = true;
        Some(())
    }

    /// A follower hears of a commit in its term, and applies as much of it as it has.
    pub fn learn(&mut self, follower: usize, announced: Position) -> Option<()> {
        let rules = &mut self.node(follower).rules;
        let is_of_term = announced.term == rules.term() && rules.accepted().term == rules.term();
        is_of_term.then(|| rules.commit(announced.min(rules.accepted())))
    }

    pub fn crash(&mut self, node: usize, flaw: Option<Flaw>) {
        let disk = if flaw == Some(Flaw::WipedDisk) { Disk::default() } else { self.nodes[node].disk.clone() };

        self.nodes[node] = Node::start(node, disk);
    }

    pub fn stall(&mut self, node: usize) {
        self.crashes += 1;
        self.node(node).stalled = true;
    }

    /// Counts the ballots, and forgets the messages on which no node will act again.
    pub fn settle(&mut self) {
        for message in &self.network {
            if let Message::Vote { from, to, ballot } = *message
                && self.nodes[to].standing
                && !self.nodes[to].rules.votes().contains(&id(from))
            {
                let rules = &mut Arc::make_mut(&mut self.nodes[to]).rules;
                if rules.count_vote(id(from), ballot) {
                    insert(&mut self.masters, (rules.term(), to));
                }
            }
        }
        let stands_in = |node: &Node, term| node.standing && node.rules.term() == term;
        self.network.retain(|message| match *message {
            Message::VoteRequest { term, .. } => self.nodes.iter().any(|node| node.disk.term < term),
            Message::Vote { from, to, ballot: Ballot { term, .. } } => {
                let to = &self.nodes[to];
                to.disk.term < term || (stands_in(to, term) && !to.rules.votes().contains(&id(from)))
            }
            Message::Accepted { position, .. } => self
                .published
                .iter()
                .any(|it| it.position == position && !it.committed && stands_in(&self.nodes[it.master], position.term)),
        });
    }

    pub fn publication(&self, position: Position) -> Option<&Publication> {
        self.published.iter().find(|publication| publication.position == position)
    }

    pub fn committed(&self) -> impl Iterator<Item = &Publication> {
        self.published.iter().filter(|publication| publication.committed)
    }

    pub fn descends(&self, later: &Publication, ancestor: &Publication) -> bool {
        std::iter::successors(Some(later), |it| self.publication(it.parent)).any(|it| it == ancestor)
    }

    fn store_accepted(&mut self, from: usize, flaw: Option<Flaw>) {
        let node = self.node(from);
        let position = node.rules.accepted();
        if !node.stalled {
            (node.disk.accepted, node.disk.voters) = (position, node.rules.voters().clone());
        }
        if !node.stalled || flaw == Some(Flaw::AnswerBeforeStore) {
            insert(&mut self.network, Message::Accepted { from, position });
        }
    }

    fn node(&mut self, node: usize) -> &mut Node {
        Arc::make_mut(&mut self.nodes[node])
    }
}

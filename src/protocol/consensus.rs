//! The safety rules, and nothing else. Who stands, and when, is decided elsewhere and can only cost time.
//!
//! The term, the accepted position and the voters are durable. A ballot or an answer that this file gives out must not
//! be sent, or counted by its own node, until they are on disk.

use crate::state::{NodeId, Position, Term, Version, Voters};
use std::collections::BTreeSet;
use std::sync::Arc;

/// A vote: the term that it is for, and how fresh its voter is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ballot {
    pub term: Term,
    pub accepted: Position,
}

/// The rule that forbids a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Forbidden {
    #[error("this node has not won its term")]
    NotMaster,
    #[error("the last publication is not committed")]
    PublicationInFlight,
    #[error("the last change of voters is not committed")]
    ChangeInFlight,
    #[error("the master lacks the votes of a majority of the new voters")]
    TooFewVotes,
    #[error("the state is not of the current term")]
    OtherTerm,
    #[error("the state is no newer than the accepted one")]
    NotNewer,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Consensus {
    me: NodeId,
    term: Term,
    accepted: Position,
    voters: Arc<Voters>,
    /// Whether the term was entered since this start. Before a restart, the node may already have led in it.
    entered_term: bool,
    votes: BTreeSet<NodeId>,
    won: bool,
    /// Who has stored this master's publication, while it is uncommitted.
    answers: Option<BTreeSet<NodeId>>,
}

impl Consensus {
    /// Starts from what is on disk.
    pub fn new(me: NodeId, term: Term, accepted: Position, voters: Arc<Voters>) -> Self {
        Self { me, term, accepted, voters, entered_term: false, votes: BTreeSet::new(), won: false, answers: None }
    }

    pub fn term(&self) -> Term {
        self.term
    }

    pub fn accepted(&self) -> Position {
        self.accepted
    }

    pub fn voters(&self) -> &Arc<Voters> {
        &self.voters
    }

    /// Whether the nodes for which `has` holds are a majority of both sets of voters.
    pub fn is_quorum(&self, has: impl Fn(NodeId) -> bool) -> bool {
        is_majority(&self.voters.committed, &has) && is_majority(&self.voters.accepted, &has)
    }

    /// Takes a new cluster's first state. Only a node that holds no state may.
    pub fn found(&mut self, voters: BTreeSet<NodeId>) -> Result<(Position, Arc<Voters>), Forbidden> {
        if !self.accepted.is_none() {
            return Err(Forbidden::NotNewer);
        }
        self.accepted = Position { term: Term(0), version: Version(1) };
        self.voters = Arc::new(Voters { committed: voters.clone(), accepted: voters });
        Ok((self.accepted, self.voters.clone()))
    }

    /// Enters a higher term, which gives this node's one vote in it.
    pub fn enter_term(&mut self, term: Term) -> Option<Ballot> {
        if term <= self.term {
            return None;
        }
        *self = Self { entered_term: true, ..Self::new(self.me, term, self.accepted, self.voters.clone()) };
        Some(Ballot { term, accepted: self.accepted })
    }

    /// Counts a vote for this node, and says whether it has won its term.
    pub fn count_vote(&mut self, from: NodeId, ballot: Ballot) -> bool {
        if ballot.term == self.term && self.entered_term && ballot.accepted <= self.accepted {
            self.votes.insert(from);
            // Its own vote shows that the term is on its own disk.
            self.won |= self.votes.contains(&self.me) && self.is_quorum(|id| self.votes.contains(&id));
        }
        self.won
    }

    pub fn votes(&self) -> &BTreeSet<NodeId> {
        &self.votes
    }

    /// Whether the next publication may name these voters.
    pub fn may_publish(&self, voters: &BTreeSet<NodeId>) -> Result<(), Forbidden> {
        if !self.won {
            Err(Forbidden::NotMaster)
        } else if self.answers.is_some() {
            Err(Forbidden::PublicationInFlight)
        } else if *voters == self.voters.accepted {
            Ok(())
        } else if self.voters.committed != self.voters.accepted {
            Err(Forbidden::ChangeInFlight)
        } else if !is_majority(voters, |id| self.votes.contains(&id)) {
            Err(Forbidden::TooFewVotes)
        } else {
            Ok(())
        }
    }

    /// Publishes a state built on the accepted one, and accepts it. Returns its position and the voters that it carries.
    pub fn publish(&mut self, voters: &BTreeSet<NodeId>) -> Result<(Position, Arc<Voters>), Forbidden> {
        self.may_publish(voters)?;
        if *voters != self.voters.accepted {
            Arc::make_mut(&mut self.voters).accepted = voters.clone();
        }
        self.accepted = Position { term: self.term, version: Version(self.accepted.version.0 + 1) };
        self.answers = Some(BTreeSet::new());
        Ok((self.accepted, self.voters.clone()))
    }

    /// Accepts another node's publication.
    pub fn accept(&mut self, position: Position, voters: Arc<Voters>) -> Result<(), Forbidden> {
        if position.term != self.term {
            return Err(Forbidden::OtherTerm);
        }
        if position <= self.accepted {
            return Err(Forbidden::NotNewer);
        }
        (self.accepted, self.voters) = (position, voters);
        Ok(())
    }

    /// Counts a node that has stored this master's publication, and says whether that commits it.
    pub fn count_answer(&mut self, from: NodeId, position: Position) -> bool {
        let Some(mut answers) = self.answers.take_if(|_| position == self.accepted) else { return false };
        answers.insert(from);
        let committed = self.is_quorum(|id| answers.contains(&id));
        if committed {
            self.commit(position);
        } else {
            self.answers = Some(answers);
        }
        committed
    }

    /// Learns of a commit in this term. If it is the accepted state, its voters are now the committed ones.
    pub fn commit(&mut self, position: Position) {
        if position == self.accepted && position.term == self.term && self.voters.committed != self.voters.accepted {
            let voters = Arc::make_mut(&mut self.voters);
            voters.committed = voters.accepted.clone();
        }
    }
}

pub fn is_majority(voters: &BTreeSet<NodeId>, has: impl Fn(NodeId) -> bool) -> bool {
    voters.iter().filter(|&&id| has(id)).count() * 2 > voters.len()
}

//! Which steps may come next, and what must hold after each.

use crate::cluster::{Cluster, Message, Publication, id};
use crate::state::{NodeId, Position, Term};
use stateright::{Model, Property};
use std::collections::BTreeSet;

/// All counts are for the whole cluster and the whole run.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub nodes: usize,
    /// How many of the nodes vote at first.
    pub voters: usize,
    /// How many hold a state at first: one just after the founding, and all in a settled cluster.
    pub holders: usize,
    pub terms: u64,
    pub publications: usize,
    pub crashes: usize,
    /// Each is to any odd set of the nodes.
    pub changes: usize,
}

/// A duty of the rules' surroundings, broken on purpose to show that the check notices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    VoteBeforeStore,
    OwnVoteBeforeStore,
    AnswerBeforeStore,
    /// A follower takes a publication for a commit.
    ApplyBeforeCommit,
    /// A node comes back with its id, but with an empty disk.
    WipedDisk,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Stand {
        node: usize,
        term: Term,
    },
    Vote {
        from: usize,
        to: usize,
        term: Term,
    },
    /// With one of `Protocol::voter_sets`.
    Publish {
        master: usize,
        voters: usize,
    },
    Accept {
        follower: usize,
        position: Position,
    },
    Commit {
        master: usize,
    },
    Learn {
        follower: usize,
        announced: Position,
    },
    Stall {
        node: usize,
    },
    Crash {
        node: usize,
    },
}

pub struct Protocol {
    bounds: Bounds,
    flaw: Option<Flaw>,
    first_voters: BTreeSet<NodeId>,
    voter_sets: Vec<BTreeSet<NodeId>>,
}

impl Protocol {
    pub const ONE_MASTER: &str = "a term has one master";
    pub const ONE_CHAIN: &str = "committed states form one chain";
    pub const NONE_LOST: &str = "every later publication builds on a committed state";

    pub fn new(bounds: Bounds, flaw: Option<Flaw>) -> Self {
        let set = |mask: u32| (0..bounds.nodes).filter(|node| mask >> node & 1 == 1).map(id).collect();
        let voter_sets = (0..1u32 << bounds.nodes).filter(|mask| mask.count_ones() % 2 == 1).map(set).collect();
        Self { bounds, flaw, first_voters: (0..bounds.voters).map(id).collect(), voter_sets }
    }

    fn master_steps(&self, cluster: &Cluster, master: usize, steps: &mut Vec<Step>) {
        let rules = &cluster.nodes[master].rules;
        if cluster.publication(rules.accepted()).is_some_and(|it| it.master == master && !it.committed) {
            steps.push(Step::Commit { master });
        }
        for (voters, set) in self.voter_sets.iter().enumerate() {
            let is_in_bounds = cluster.published.len() < self.bounds.publications
                && (cluster.changes < self.bounds.changes || *set == rules.voters().accepted);
            if is_in_bounds && rules.may_publish(set).is_ok() {
                steps.push(Step::Publish { master, voters });
            }
        }
    }

    fn follower_steps(&self, cluster: &Cluster, follower: usize, steps: &mut Vec<Step>) {
        let rules = &cluster.nodes[follower].rules;
        for message in &cluster.network {
            if let Message::VoteRequest { from: to, term } = *message
                && to != follower
                && term >= rules.term()
            {
                steps.push(Step::Vote { from: follower, to, term });
            }
        }
        // A follower leaves its master when it enters a later term.
        let is_heard = |it: &&Publication| it.master != follower && it.position.term == rules.term();
        let is_changing = rules.voters().committed != rules.voters().accepted;
        for &Publication { position, committed, .. } in cluster.published.iter().filter(is_heard) {
            steps.push(Step::Accept { follower, position });
            if is_changing && (committed || self.flaw == Some(Flaw::ApplyBeforeCommit)) {
                steps.push(Step::Learn { follower, announced: position });
            }
        }
    }
}

impl Model for Protocol {
    type State = Cluster;
    type Action = Step;

    fn init_states(&self) -> Vec<Cluster> {
        vec![Cluster::founded(self.bounds.nodes, self.first_voters.clone(), self.bounds.holders)]
    }

    fn actions(&self, cluster: &Cluster, steps: &mut Vec<Step>) {
        for (node, it) in cluster.nodes.iter().enumerate() {
            if !it.rules.accepted().is_none() {
                let terms = it.rules.term().0 + 1..=self.bounds.terms;
                steps.extend(terms.map(|term| Step::Stand { node, term: Term(term) }));
            }
            if it.standing {
                self.master_steps(cluster, node, steps);
            }
            self.follower_steps(cluster, node, steps);
            if it.stalled {
                steps.push(Step::Crash { node });
            } else if cluster.crashes < self.bounds.crashes {
                steps.push(Step::Stall { node });
            }
        }
    }

    fn next_state(&self, cluster: &Cluster, step: Step) -> Option<Cluster> {
        let mut next = cluster.clone();
        match step {
            Step::Stand { node, term } => next.stand(node, term, self.flaw)?,
            Step::Vote { from, to, term } => next.vote(from, to, term, self.flaw)?,
            Step::Publish { master, voters } => next.publish(master, &self.voter_sets[voters], self.flaw)?,
            Step::Accept { follower, position } => next.accept(follower, position, self.flaw)?,
            Step::Commit { master } => next.commit(master)?,
            Step::Learn { follower, announced } => next.learn(follower, announced)?,
            Step::Stall { node } => next.stall(node),
            Step::Crash { node } => next.crash(node, self.flaw),
        }
        next.settle();
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let mut properties = vec![
            Property::<Self>::always(Self::ONE_MASTER, |_, cluster| {
                let has_two = cluster.masters.windows(2).any(|pair| pair[0].0 == pair[1].0);
                // A master that won its term again after a crash would use a position twice.
                !has_two && cluster.published.windows(2).all(|pair| pair[0].position != pair[1].position)
            }),
            Property::<Self>::always(Self::ONE_CHAIN, |_, cluster| {
                cluster.committed().zip(cluster.committed().skip(1)).all(|(old, new)| cluster.descends(new, old))
            }),
            Property::<Self>::always(Self::NONE_LOST, |_, cluster| {
                cluster.committed().all(|old| {
                    cluster.published.iter().all(|new| new.position <= old.position || cluster.descends(new, old))
                })
            }),
            Property::<Self>::sometimes("two masters commit, in two terms", |_, cluster| {
                cluster.committed().zip(cluster.committed().skip(1)).any(|(old, new)| old.master != new.master)
            }),
            Property::<Self>::sometimes("a publication is abandoned", |_, cluster| {
                let is_passed = |old, new: &Publication| !cluster.descends(new, old);
                cluster
                    .committed()
                    .any(|new| cluster.published.iter().any(|it| it.position < new.position && is_passed(it, new)))
            }),
        ];
        if self.bounds.crashes > 0 {
            properties
                .push(Property::<Self>::sometimes("a crash takes a master's own commit from it", |_, cluster| {
                    cluster.committed().any(|it| cluster.nodes[it.master].rules.accepted() < it.position)
                }));
        }
        if self.bounds.changes > 0 {
            properties.push(Property::<Self>::sometimes("a change of voters is finished", |model, cluster| {
                cluster.committed().any(|it| it.voters.committed != model.first_voters)
            }));
        }
        properties
    }
}

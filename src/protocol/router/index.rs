//! Finds the live subscriptions that a change concerns, at a cost that does not grow with the others.

use super::super::ConnId;
use crate::state::{Change, Text, Topic};
use std::collections::{BTreeMap, BTreeSet, HashMap};

pub type FeedId = (ConnId, u64);

#[derive(Default)]
pub struct Index {
    /// Only ever looked up, so its order reaches no effect.
    by_prefix: HashMap<Text, BTreeSet<FeedId>>,
    /// How many prefixes have each length.
    lengths: BTreeMap<usize, usize>,
    by_topic: BTreeMap<Topic, BTreeSet<FeedId>>,
}

impl Index {
    pub fn insert(&mut self, id: FeedId, topics: &[Topic]) {
        for topic in topics {
            let feeds = match topic {
                Topic::Keys(prefix) => self.by_prefix.entry(prefix.clone()).or_insert_with(|| {
                    *self.lengths.entry(prefix.len()).or_default() += 1;
                    BTreeSet::new()
                }),
                _ => self.by_topic.entry(topic.clone()).or_default(),
            };
            feeds.insert(id);
        }
    }

    pub fn remove(&mut self, id: FeedId, topics: &[Topic]) {
        let empties =
            |feeds: Option<&mut BTreeSet<FeedId>>| feeds.is_some_and(|feeds| feeds.remove(&id) && feeds.is_empty());
        for topic in topics {
            match topic {
                Topic::Keys(prefix) if empties(self.by_prefix.get_mut(prefix)) => {
                    self.by_prefix.remove(prefix);
                    if *self.lengths.entry(prefix.len()).and_modify(|count| *count -= 1).or_default() == 0 {
                        self.lengths.remove(&prefix.len());
                    }
                }
                _ if empties(self.by_topic.get_mut(topic)) => drop(self.by_topic.remove(topic)),
                _ => {}
            }
        }
    }

    /// May visit a subscription more than once, if its topics overlap.
    pub fn visit(&self, change: &Change, mut visit: impl FnMut(FeedId)) {
        let mut visit_all = |feeds: Option<&BTreeSet<FeedId>>| feeds.into_iter().flatten().for_each(|&id| visit(id));
        match change.key() {
            Some(key) => {
                let prefixes = self.lengths.range(..=key.len()).filter_map(|(&length, _)| key.get(..length));
                prefixes.for_each(|prefix| visit_all(self.by_prefix.get(prefix)));
            }
            None => change.visit_topics(|topic| visit_all(self.by_topic.get(&topic))),
        }
        // It sorts last.
        visit_all(
            self.by_topic.last_key_value().filter(|(topic, _)| **topic == Topic::Everything).map(|(_, feeds)| feeds),
        );
    }
}

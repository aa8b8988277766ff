//! The settings that steer placement, parsed once.

use crate::state::routing::Index;
use crate::state::settings::*;
use crate::state::{ClusterState, Profile, Text};
use std::collections::BTreeMap;
use std::time::Duration;

/// The cluster's settings: transient ones, then persistent ones, then the master's own.
pub(super) struct Effective<'a>(BTreeMap<&'a str, &'a str>);

impl<'a> Effective<'a> {
    pub fn of(state: &'a ClusterState, own: &'a Settings) -> Self {
        // The table has the persistent ones first, and a later entry replaces an earlier one.
        let stored = state.settings.iter().map(|((_, key), value)| (key.as_str(), value.as_str()));
        Self(own.iter().chain(stored).collect())
    }

    pub fn text(&self, key: &str) -> Option<&'a str> {
        self.0.get(key).copied()
    }

    pub fn get<T: Value>(&self, setting: &Setting<T>) -> T {
        setting.read(self.text(setting.name()))
    }

    fn lists(&self, family: &Setting<Vec<String>>) -> Lists {
        let members =
            self.0.iter().filter_map(|(key, text)| Some((family.member(key)?.into(), family.read(Some(text)))));
        members.filter(|(_, values)| !values.is_empty()).collect()
    }

    fn filters(&self, [include, exclude, require]: [&Setting<Vec<String>>; 3]) -> Filters {
        Filters { include: self.lists(include), exclude: self.lists(exclude), require: self.lists(require) }
    }
}

/// Values, by attribute.
type Lists = Vec<(Text, Vec<String>)>;

#[derive(Clone, PartialEq)]
pub(super) struct Policy {
    pub enable: AllocationEnable,
    pub rebalance: RebalanceEnable,
    pub allow_rebalance: AllowRebalance,
    pub concurrent_rebalance: u32,
    /// The awareness attributes, each with its forced values.
    pub awareness: Lists,
    pub filters: Filters,
    pub per_node: u32,
    /// By `Gate`.
    pub recoveries: [u32; 3],
    pub assigns_tasks: bool,
}

impl Policy {
    pub fn read(settings: &Effective<'_>) -> Self {
        let forced = settings.lists(&CLUSTER_ROUTING_ALLOCATION_AWARENESS_FORCE_VALUES);
        let with_forced = |name: String| {
            let values = forced.iter().find(|(attribute, _)| *attribute == name).map(|(_, values)| values.clone());
            (name.into(), values.unwrap_or_default())
        };
        let attributes = settings.get(&CLUSTER_ROUTING_ALLOCATION_AWARENESS_ATTRIBUTES);
        let either_way = settings.get(&CLUSTER_ROUTING_ALLOCATION_NODE_CONCURRENT_RECOVERIES);
        Self {
            enable: settings.get(&CLUSTER_ROUTING_ALLOCATION_ENABLE),
            rebalance: settings.get(&CLUSTER_ROUTING_REBALANCE_ENABLE),
            allow_rebalance: settings.get(&CLUSTER_ROUTING_ALLOCATION_ALLOW_REBALANCE),
            concurrent_rebalance: limit(settings.get(&CLUSTER_ROUTING_ALLOCATION_CLUSTER_CONCURRENT_REBALANCE)),
            awareness: attributes.into_iter().map(with_forced).collect(),
            filters: settings.filters([
                &CLUSTER_ROUTING_ALLOCATION_INCLUDE,
                &CLUSTER_ROUTING_ALLOCATION_EXCLUDE,
                &CLUSTER_ROUTING_ALLOCATION_REQUIRE,
            ]),
            per_node: limit(settings.get(&CLUSTER_ROUTING_ALLOCATION_TOTAL_SHARDS_PER_NODE)),
            recoveries: [
                settings.get(&CLUSTER_ROUTING_ALLOCATION_NODE_INITIAL_PRIMARIES_RECOVERIES),
                settings.get(&CLUSTER_ROUTING_ALLOCATION_NODE_CONCURRENT_INCOMING_RECOVERIES).unwrap_or(either_way),
                settings.get(&CLUSTER_ROUTING_ALLOCATION_NODE_CONCURRENT_OUTGOING_RECOVERIES).unwrap_or(either_way),
            ],
            assigns_tasks: settings.get(&CLUSTER_PERSISTENT_TASKS_ALLOCATION_ENABLE) == TaskAllocationEnable::All,
        }
    }
}

pub(super) struct IndexPolicy {
    pub enable: Option<AllocationEnable>,
    pub rebalance: Option<RebalanceEnable>,
    pub filters: Filters,
    pub per_node: u32,
    pub delay: Duration,
    pub promote_on_disconnect: bool,
}

impl IndexPolicy {
    pub fn read(index: &Index) -> Self {
        let settings = Effective(index.settings.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect());
        Self {
            enable: settings.get(&INDEX_ROUTING_ALLOCATION_ENABLE),
            rebalance: settings.get(&INDEX_ROUTING_REBALANCE_ENABLE),
            filters: settings.filters([
                &INDEX_ROUTING_ALLOCATION_INCLUDE,
                &INDEX_ROUTING_ALLOCATION_EXCLUDE,
                &INDEX_ROUTING_ALLOCATION_REQUIRE,
            ]),
            per_node: limit(settings.get(&INDEX_ROUTING_ALLOCATION_TOTAL_SHARDS_PER_NODE)),
            delay: settings.get(&INDEX_DELAYED_TIMEOUT),
            promote_on_disconnect: settings.get(&INDEX_PROMOTE_ON_DISCONNECT),
        }
    }
}

pub(super) const NO_LIMIT: u32 = u32::MAX;

fn limit(setting: i32) -> u32 {
    setting.try_into().unwrap_or(NO_LIMIT)
}

#[derive(Clone, PartialEq)]
pub(super) struct Filters {
    include: Lists,
    exclude: Lists,
    require: Lists,
}

impl Filters {
    /// How many values there are to compare.
    pub fn size(&self) -> usize {
        self.include.iter().chain(&self.exclude).chain(&self.require).map(|(_, values)| values.len()).sum()
    }

    pub fn excludes(&self, server: &Profile) -> bool {
        self.exclude.iter().any(|list| has_any(server, list))
    }

    /// The kind of filter that keeps copies off a server, with its attribute and values.
    pub fn against(&self, server: &Profile) -> Option<(&'static str, &(Text, Vec<String>))> {
        let lacks_one =
            |(attribute, values): &&(Text, Vec<String>)| !values.iter().all(|one| has(server, attribute, one));
        let required = self.require.iter().find(lacks_one).map(|list| ("require", list));
        let included = || self.include.first().filter(|_| !self.include.iter().any(|list| has_any(server, list)));
        let excluded = || self.exclude.iter().find(|list| has_any(server, list));
        required.or_else(|| Some(("include", included()?))).or_else(|| Some(("exclude", excluded()?)))
    }
}

fn has_any(server: &Profile, (attribute, values): &(Text, Vec<String>)) -> bool {
    values.iter().any(|pattern| has(server, attribute, pattern))
}

fn has(server: &Profile, attribute: &str, pattern: &str) -> bool {
    let is = |value: &str| matches_pattern(pattern, value);
    let is_published = || server.address.is_some_and(|address| is(&address.ip().to_string()));
    match attribute {
        "_name" => is(&server.name),
        "_id" => is(&server.id.to_string()),
        "_publish_ip" => is_published(),
        "_host" => is(&server.host.name) || is_published(),
        "_ip" | "_host_ip" => is_published() || server.host.addresses.iter().any(|address| is(address)),
        _ => server.attributes.get(attribute).is_some_and(|value| is(value)),
    }
}

/// Whether `text` fits `pattern`, in which `*` stands for anything.
pub fn matches_pattern(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    inner.and_then(|inner| middle.split('*').try_fold(inner, |left, part| Some(left.split_once(part)?.1))).is_some()
}

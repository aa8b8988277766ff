//! Which indices or nodes a request means.

use super::fault::{Fault, Result};
use super::nodes;
use super::params::Params;
use crate::api::json::SettingsJson;
use crate::api::matches_pattern;
use crate::routing::{Index, Shard};
use crate::{Member, NodeId, State};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The `index` parameter, with the options that go with it.
#[derive(Clone)]
pub struct Indices {
    items: Vec<String>,
    ignore_unavailable: bool,
    allow_none: bool,
    /// Every index is open, so `expand_wildcards=closed` finds none.
    expands: bool,
}

impl Indices {
    /// `lenient` is the default of `ignore_unavailable`.
    pub fn new(params: &Params, lenient: bool) -> Result<Self> {
        let mut items = Vec::from_iter(params.list("index")?.into_iter().map(String::from));
        if items == ["_all"] || params.text("index").is_none() {
            items = vec!["*".into()];
        }
        if let Some(name) = items.iter().find(|name| name.starts_with('_')) {
            return Err(Fault::index_name(name, format_args!("the index name {name:?} must not start with '_'")));
        }
        let expands = params.parse("expand_wildcards", "some of open, closed, hidden, none and all", |kinds| {
            kinds.split(',').try_fold(false, |open, kind| match kind.trim() {
                "open" | "all" => Some(true),
                "closed" | "hidden" | "none" => Some(open),
                _ => None,
            })
        })?;
        Ok(Self {
            items,
            ignore_unavailable: params.flag_or("ignore_unavailable", lenient)?,
            allow_none: params.flag_or("allow_no_indices", true)?,
            expands: expands.unwrap_or(true),
        })
    }

    pub fn is_all(&self) -> bool {
        self.items == ["*"] && self.expands
    }

    /// By name.
    pub fn find(&self, state: &State) -> Result<Vec<Arc<Index>>> {
        let (mut chosen, mut after_wildcard) = (BTreeMap::<&str, &Arc<Index>>::new(), false);
        for item in &self.items {
            let unwanted = item.strip_prefix('-').filter(|_| after_wildcard);
            let (pattern, routing) = (unwanted.unwrap_or(item), state.routing());
            let (found, may_be_empty) = if pattern.contains('*') {
                after_wildcard = true;
                let matching = routing.indices().filter(|index| self.expands && matches_pattern(pattern, &index.name));
                (Vec::from_iter(matching), self.allow_none)
            } else {
                (Vec::from_iter(routing.index(pattern)), self.ignore_unavailable)
            };
            match unwanted {
                Some(_) => found.iter().for_each(|index| _ = chosen.remove(index.name.as_str())),
                None if found.is_empty() && !may_be_empty => return Err(Fault::no_index(item)),
                None => chosen.extend(found.into_iter().map(|index| (index.name.as_str(), index))),
            }
        }
        if chosen.is_empty() && !self.allow_none {
            return Err(Fault::no_index(&self.items.join(",")));
        }
        Ok(chosen.into_values().cloned().collect())
    }
}

pub fn shard_count(indices: &[Arc<Index>]) -> usize {
    indices.iter().map(|index| index.shards as usize).sum()
}

pub fn index_uuid(index: &Index) -> String {
    SettingsJson::of_index(index, false).0["index.uuid"].clone()
}

pub fn shard<'a>(state: &'a State, name: &str, number: u32) -> Result<&'a Arc<Shard>> {
    let index = state.routing().index(name).ok_or_else(|| Fault::no_index(name))?;
    state.routing().shard(index.shard(number)).ok_or_else(|| {
        let why = format!("there is no shard {number}: [{name}] has 0 to {}", index.shards - 1);
        let fault = Fault::new(axum::http::StatusCode::NOT_FOUND, "shard_not_found_exception", why);
        fault.about(name, Some(&index_uuid(index))).with("shard", number.to_string())
    })
}

/// Applies node filters in order. No filter means all members.
pub fn members(state: &State, filters: &[&str], me: Option<NodeId>) -> Vec<Member> {
    let is_chosen = |member: &Member| {
        let mut verdicts = filters.iter().rev().filter_map(|filter| verdict(filter, member, state, me));
        verdicts.next().unwrap_or(filters.is_empty())
    };
    state.members().filter(is_chosen).collect()
}

/// Whether a filter adds a member or removes it, if it says anything about it.
fn verdict(filter: &str, member: &Member, state: &State, me: Option<NodeId>) -> Option<bool> {
    let adds = match filter.split_once(':') {
        None if filter == "_all" => true,
        None if filter == "_local" => me == Some(member.id()),
        None if filter == "_master" || filter == "_cluster_manager" => state.master_id() == Some(member.id()),
        Some(("coordinating_only", wanted)) => return member.roles().next().is_none().then_some(wanted == "true"),
        Some(("cluster_manager", wanted)) => return nodes::has_role(member, "master").then_some(wanted == "true"),
        Some((role @ ("master" | "data" | "voting_only"), wanted)) => {
            return nodes::has_role(member, role).then_some(wanted == "true");
        }
        Some((name, value)) => {
            member.attributes().any(|it| matches_pattern(name, it.0) && matches_pattern(value, it.1))
        }
        None => false,
    };
    let is_named = || [member.name(), &nodes::ip(member)].iter().any(|name| matches_pattern(filter, name));
    (adds || member.is_called(filter) || is_named()).then_some(true)
}

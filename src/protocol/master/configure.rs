//! Operators' changes: cluster settings, and who may vote.

use super::super::options::Tuning;
use super::batch::Batch;
use crate::state::settings::{TABLE, validate_dynamic};
use crate::state::{Change, Reason, Refusal, Text, Verdict, limits};
use crate::wire::{SettingChange, at_most, check_name};
use std::collections::{BTreeMap, BTreeSet};

const MAX_SETTINGS: usize = 1000;

type Overrides = BTreeMap<(bool, Text), Text>;

impl Batch<'_> {
    pub fn configure(&mut self, changes: Vec<SettingChange>) -> Result<Verdict, Refusal> {
        let old: Overrides = self.state().settings.iter().map(|(key, value)| (key.clone(), value.clone())).collect();
        let mut new = old.clone();
        if changes.len() > MAX_SETTINGS {
            return Err(too_many_settings());
        }
        changes.into_iter().try_for_each(|change| edit(&mut new, change))?;
        self.check_together(&new)?;
        for place in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            if old.get(place) != new.get(place) {
                self.change(Change::Setting {
                    transient: place.0,
                    key: place.1.clone(),
                    value: new.get(place).cloned(),
                });
            }
        }
        self.committed()
    }

    /// The persistent settings must also hold by themselves, as they do after a full restart.
    fn check_together(&self, overrides: &Overrides) -> Result<(), Refusal> {
        if overrides.len() > MAX_SETTINGS {
            return Err(too_many_settings());
        }
        let eligible = self.state().servers.values().filter(|member| member.profile.roles.master && member.reachable);
        let eligible = eligible.count().max(self.context.tuning.minimum_masters);
        for with_transient in [true, false] {
            let chosen = overrides.iter().filter(|((transient, _), _)| with_transient || !transient);
            let tuning = Tuning::with(&self.context.options.settings, chosen.map(|((_, key), value)| (key, value)));
            let why = if tuning.suspicion < 2 * tuning.heartbeat {
                "cluster.fault_detection.timeout must be at least twice cluster.fault_detection.interval".into()
            } else if tuning.minimum_masters > eligible {
                format!("discovery.zen.minimum_master_nodes can't be above the {eligible} master-eligible members")
            } else {
                continue;
            };
            return Err(Reason::Invalid.because(why));
        }
        Ok(())
    }

    pub fn exclude(&mut self, nodes: Vec<Text>) -> Result<Verdict, Refusal> {
        nodes.iter().try_for_each(|node| check_name("a node's name", node).map(drop))?;
        let new: BTreeSet<_> = nodes.into_iter().filter(|node| self.state().exclusions.get(node).is_none()).collect();
        if self.state().exclusions.len() + new.len() > limits::EXCLUSIONS {
            let limit = limits::EXCLUSIONS;
            return Err(Reason::TooLarge.because(format_args!("the limit is {limit} exclusions; clear the old ones")));
        }
        new.into_iter().for_each(|node| self.change(Change::Exclusion { node, excluded: true }));
        self.committed()
    }

    pub fn clear_exclusions(&mut self) -> Result<Verdict, Refusal> {
        for node in self.state().exclusions.iter().map(|(node, _)| node.clone()).collect::<Vec<_>>() {
            self.change(Change::Exclusion { node, excluded: false });
        }
        self.committed()
    }
}

fn too_many_settings() -> Refusal {
    Reason::TooLarge.because(format_args!("the limit is {MAX_SETTINGS} cluster settings"))
}

fn edit(overrides: &mut Overrides, SettingChange { transient, key, value }: SettingChange) -> Result<(), Refusal> {
    check_name("a setting's key", &key)?;
    match (value, key.strip_suffix('*')) {
        (Some(value), _) => {
            at_most("a setting's value", value.len(), limits::LABEL_BYTES)?;
            let (key, value) = validate_dynamic(&key, &value).map_err(|error| Reason::Invalid.because(error))?;
            overrides.insert((transient, key.into()), value.into());
        }
        (None, Some(prefix)) => overrides.retain(|(kind, key), _| *kind != transient || !key.starts_with(prefix)),
        (None, None) => {
            let key = TABLE.dynamic_key(&key).map_err(|error| Reason::Invalid.because(error))?;
            overrides.remove(&(transient, key.into()));
        }
    }
    Ok(())
}

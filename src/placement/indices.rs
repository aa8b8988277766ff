//! Creating, changing and deleting indices.

use super::lifecycle::trim;
use super::{Placer, limits};
use crate::state::routing::*;
use crate::state::settings::{INDEX_BLOCKS_READ_ONLY, INDEX_NUMBER_OF_REPLICAS, INDEX_NUMBER_OF_SHARDS, INDEX_TABLE};
use crate::state::{Change, ClusterState, Draft, Profile, Reason, Refusal, Text, Time, Uuid};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// New values by key. None resets a setting.
pub type SettingEdits = Vec<(Text, Option<Text>)>;

impl Placer {
    pub fn create_index(
        &mut self,
        draft: &mut Draft,
        name: Text,
        settings: &SettingEdits,
        created: u64,
        now: Time,
    ) -> Result<(), Refusal> {
        check_index_name(&name)?;
        let state = draft.state();
        if state.routing.index(&name).is_some() {
            return Err(Reason::Exists.because(format_args!("the index {name:?} exists already")));
        }
        limits::check("indices", state.routing.indices().len() + 1, limits::INDICES)?;
        let settings = edited(BTreeMap::new(), settings, false)?;
        let (id, uuid) = (IndexId(draft.revision().0), Uuid { high: self.draw(draft), low: state.identity.uuid.low });
        let mut index = Index { id, name, uuid, created, shards: 0, settings, data_version: data_version(state)? };
        index.shards = index.setting(&INDEX_NUMBER_OF_SHARDS);
        let copies = index.replicas() as usize + 1;
        limits::check(
            "shard copies",
            state.routing.health().copies() + index.shards as usize * copies,
            limits::COPIES,
        )?;

        let vacancy = Arc::new(self.vacancy(draft, VacancyCause::IndexCreated, None, now));
        let mut shard = Shard { copies: vec![ShardCopy::Unassigned(vacancy); copies], ..Shard::default() };
        let index = self.set_index(draft, index);
        for number in 0..index.shards {
            shard.id = index.shard(number);
            self.change(draft, &Shard::default(), &shard);
        }
        Ok(())
    }

    pub fn delete_index(&mut self, draft: &mut Draft, name: &str) -> Result<(), Refusal> {
        let index = find_index(draft.state(), name)?;
        check_writable(&index)?;
        let mut former = BTreeSet::new();
        for shard in draft.state().routing.shards(index.id) {
            former.extend(shard.holders().map(|holder| holder.lease));
            self.forget(shard.id);
            self.recount(shard, &Shard { id: shard.id, ..Shard::default() });
        }
        self.ledger.indices.remove(&index.id);
        draft.change(Change::Routing(RoutingChange::IndexRemoved { id: index.id, former: Vec::from_iter(former) }));
        Ok(())
    }

    pub fn configure_index(
        &mut self,
        draft: &mut Draft,
        name: &str,
        edits: &SettingEdits,
        now: Time,
    ) -> Result<(), Refusal> {
        let old = find_index(draft.state(), name)?;
        let new = Index { settings: edited(old.settings.clone(), edits, true)?, ..Index::clone(&old) };
        let others = |index: &Index| {
            Vec::from_iter(index.settings.clone().into_iter().filter(|(key, _)| key != INDEX_BLOCKS_READ_ONLY.name()))
        };
        if new.is_read_only() && others(&old) != others(&new) {
            check_writable(&old)?;
        }
        let added = new.replicas().saturating_sub(old.replicas()) as usize * new.shards as usize;
        limits::check("shard copies", draft.state().routing.health().copies() + added, limits::COPIES)?;
        if new == *old {
            return Ok(());
        }

        let copies = new.replicas() as usize + 1;
        let added = ShardCopy::Unassigned(Arc::new(self.vacancy(draft, VacancyCause::ReplicaAdded, None, now)));
        self.set_index(draft, new);
        for old in Vec::from_iter(draft.state().routing.shards(old.id).cloned()) {
            self.forget(old.id);
            let mut new = Shard::clone(&old);
            while new.copies.len() > copies {
                self.drop_replica(&mut new);
            }
            new.copies.resize(copies, added.clone());
            self.change(draft, &old, &new);
        }
        Ok(())
    }

    /// Drops the replica that is missed least: one that is not active, breaks a rule, or is on the fullest server.
    fn drop_replica(&self, shard: &mut Shard) {
        let dispensable = |&position: &usize| {
            let copy = &shard.copies[position];
            let seat = copy.active().and_then(|holder| self.ledger.live_seat(holder));
            let burden = seat.filter(|_| self.uncounted.is_none()).map(|seat| {
                let seeker = self.resident(shard, position);
                (!self.may_stay(&seeker, seat), self.weight(&seeker, seat))
            });
            (copy.holder().is_none(), copy.active().is_none(), seat.is_none(), burden)
        };
        let last = shard.copies.len() - 1;
        let dropped = shard.copies.swap_remove((1..=last).max_by_key(dispensable).unwrap_or(last));
        if shard.primary().is_some() {
            shard.in_sync.retain(|id, _| dropped.holders().all(|holder| holder.allocation != *id));
        }
        trim(shard);
    }

    fn set_index(&mut self, draft: &mut Draft, index: Index) -> Arc<Index> {
        let index = Arc::new(index);
        draft.change(Change::Routing(RoutingChange::Index(index.clone())));
        self.in_use = true;
        self.ledger.set_index(&index);
        self.balancer.touch(index.id);
        self.repair.touch();
        index
    }
}

pub(super) fn find_index(state: &ClusterState, name: &str) -> Result<Arc<Index>, Refusal> {
    let missing = || Reason::NotFound.because(format_args!("there is no index {:?}", limits::excerpt(name)));
    state.routing.index(name).cloned().ok_or_else(missing)
}

fn check_writable(index: &Index) -> Result<(), Refusal> {
    if !index.is_read_only() {
        return Ok(());
    }
    let (name, key) = (&index.name, INDEX_BLOCKS_READ_ONLY.name());
    Err(Reason::Blocked.because(format_args!("the index {name:?} is read-only; set `{key}` to false first")))
}

/// Refuses a name that an index can't have. The rules are Elasticsearch's, so a name is safe in a URL and as a file name.
pub fn check_index_name(name: &str) -> Result<(), Refusal> {
    const FORBIDDEN: &str = r#"\/*?"<>|,#:"#;
    let fault = if name.is_empty() {
        "must not be empty".into()
    } else if name.len() > limits::INDEX_NAME_BYTES {
        format!("is too long: it has {} bytes, and the limit is {}", name.len(), limits::INDEX_NAME_BYTES)
    } else if name.contains(|letter: char| letter.is_whitespace() || letter.is_control() || FORBIDDEN.contains(letter))
    {
        format!("must not contain a space, a control character or any of {FORBIDDEN}")
    } else if name.starts_with(['_', '-', '+']) {
        "must not start with '_', '-' or '+'".into()
    } else if name == "." || name == ".." {
        "must not be '.' or '..'".into()
    } else if name.to_lowercase() != name {
        "must be lowercase".into()
    } else {
        return Ok(());
    };
    Err(Reason::Invalid.because(format_args!("the index name {:?} {fault}", limits::excerpt(name))))
}

fn edited(
    mut settings: BTreeMap<Text, Text>,
    edits: &SettingEdits,
    exists: bool,
) -> Result<BTreeMap<Text, Text>, Refusal> {
    limits::check("changes of settings in one request", edits.len(), limits::INDEX_SETTINGS)?;
    let invalid = |error| Reason::Invalid.because(error);
    for (key, value) in edits {
        let key = key.trim();
        let has_prefix = key.get(..6).is_some_and(|prefix| prefix.eq_ignore_ascii_case("index."));
        let key = if has_prefix { key.into() } else { format!("index.{key}") };
        if let (Some(prefix), None) = (key.strip_suffix('*'), value) {
            settings.retain(|key, _| !key.starts_with(prefix) || key == INDEX_NUMBER_OF_SHARDS.name());
            continue;
        }
        let (key, spec) = INDEX_TABLE.find(&key).map_err(invalid)?;
        if exists && !spec.dynamic {
            return Err(Reason::Invalid.because(format_args!("`{key}` can't change once the index exists")));
        }
        match value {
            Some(value) => settings.insert(Text::from(&key), spec.validate(&key, value).map_err(invalid)?.into()),
            None => settings.remove(key.as_str()),
        };
    }
    for spec in [INDEX_NUMBER_OF_SHARDS.spec(), INDEX_NUMBER_OF_REPLICAS.spec()] {
        settings.entry(spec.name.into()).or_insert_with(|| spec.default.into());
    }
    let bytes = settings.iter().map(|(key, value)| key.len() + value.len()).sum();
    limits::check("bytes of settings in one index", bytes, limits::INDEX_SETTING_BYTES)?;
    Ok(settings)
}

/// The newest version that every server can read.
fn data_version(state: &ClusterState) -> Result<Option<u32>, Refusal> {
    let stated =
        || state.servers.values().filter_map(|member| Some((&member.profile.name, member.profile.data_versions?)));
    let Some((oldest, old)) = stated().min_by_key(|(_, versions)| versions.newest) else { return Ok(None) };
    match stated().find(|(_, versions)| !versions.contains(old.newest)) {
        None => Ok(Some(old.newest)),
        Some((newer, new)) => Err(Reason::WrongVersion.because(format_args!(
            "the servers share no data version: {oldest:?} reads {old} and {newer:?} reads {new}; finish the upgrade first"
        ))),
    }
}

/// Refuses a server that can't read the data of every index. One that states no versions is taken to hold no data.
pub fn admits(state: &ClusterState, profile: &Profile) -> Result<(), Refusal> {
    let Some(versions) = profile.data_versions else { return Ok(()) };
    let mut written = state.routing.indices().filter_map(|index| Some((&index.name, index.data_version?)));
    match written.find(|(_, version)| !versions.contains(*version)) {
        None => Ok(()),
        Some((index, version)) => Err(Reason::Rejected.because(format_args!(
            "the index {index:?} has data version {version}, but {:?} reads only {versions}; run a version of the \
             application that reads it, or delete the index",
            profile.name
        ))),
    }
}

/// For a restored or recovered state: makes every later primary term exceed `floor`, and so those of the lost history.
pub fn raise_terms(draft: &mut Draft, floor: u64) {
    let shards = draft.state().routing.shards_from(std::ops::Bound::Unbounded).filter(|shard| shard.term < floor);
    let edits: Vec<_> = shards.map(|old| old.edit_to(&Shard { term: floor, ..Shard::clone(old) })).collect();
    edits.into_iter().for_each(|edit| draft.change(Change::Routing(RoutingChange::Shard(Box::new(edit)))));
}

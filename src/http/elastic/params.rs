//! The parameters in a request's path and query.

use super::fault::{Fault, Result};
use super::units;
use axum::extract::Query;
use axum::http::Uri;
use std::collections::BTreeMap;
use std::time::Duration;

const EVERYWHERE: &str = "pretty human filter_path format error_trace";
/// Each is tried on every index, node or column.
const MAX_WILDCARDS: usize = 64;
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
const DEFAULT_WAIT: Duration = Duration::from_secs(30);

pub struct Params(BTreeMap<String, String>);

impl Params {
    pub fn of(uri: &Uri) -> Self {
        Self(Query::try_from_uri(uri).map(|Query(pairs)| pairs).unwrap_or_default())
    }

    pub fn extend(&mut self, from_path: Vec<(String, String)>) {
        self.0.extend(from_path);
    }

    pub fn check_known(&self, path: &str, groups: &[&str]) -> Result<()> {
        let known = || groups.iter().chain([&EVERYWHERE]).flat_map(|group| group.split(' '));
        let describe = |name: &String| {
            let near = known().filter(|known| name.len() < 64 && strsim::normalized_levenshtein(known, name) > 0.5);
            match near.min_by_key(|known| strsim::levenshtein(known, name)) {
                Some(known) => format!("[{name}] (did you mean [{known}]?)"),
                None => format!("[{name}]"),
            }
        };
        let unknown = self.0.keys().filter(|name| known().all(|known| known != *name));
        match Vec::from_iter(unknown.take(10).map(describe)).join(", ") {
            names if names.is_empty() => Ok(()),
            names => Err(Fault::argument(format_args!("unrecognized parameter for {path}: {names}"))),
        }
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// The value as `read` takes it. `wanted` says what that is.
    pub fn parse<T>(&self, name: &str, wanted: &str, read: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>> {
        let refuse = |text| Fault::argument(format_args!("[{name}] cannot be [{text}]: give {wanted}"));
        self.text(name).map(|text| read(text).ok_or_else(|| refuse(text))).transpose()
    }

    /// One of some words, in any letter case.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let wanted = format!("one of {}", Vec::from_iter(choices.iter().map(|(word, _)| *word)).join(", "));
        self.parse(name, &wanted, |text| Some(choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text))?.1))
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        self.flag_or(name, false)
    }

    pub fn flag_or(&self, name: &str, default: bool) -> Result<bool> {
        let given =
            self.parse(name, "true or false", |text| if text.is_empty() { Some(true) } else { text.parse().ok() });
        Ok(given?.unwrap_or(default))
    }

    /// How long to wait for something. `-1` is the longest there is.
    pub fn wait(&self, name: &str) -> Result<Duration> {
        let read = |text: &str| if text == "-1" { Some(LONGEST_WAIT) } else { units::parse_time(text) };
        let wanted = "a time with a unit, such as 500ms or 30s, of at most 1h";
        Ok(self.parse(name, wanted, |text| read(text).filter(|wait| *wait <= LONGEST_WAIT))?.unwrap_or(DEFAULT_WAIT))
    }

    pub fn list(&self, name: &str) -> Result<Vec<&str>> {
        let text = self.text(name).unwrap_or_default();
        if text.matches('*').count() > MAX_WILDCARDS {
            return Err(Fault::argument(format_args!("[{name}] may have at most {MAX_WILDCARDS} wildcards")));
        }
        Ok(text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect())
    }
}

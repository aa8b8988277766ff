//! Flattens a YAML file into dotted keys, each with its line.
//!
//! It works on the parser's events, so that `007`, `1.10` and `no` stay the text that was typed.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    path::Path,
    vec,
};

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use super::{ConfigError, Origin, load::Entry};
use crate::state::settings::{TABLE, catalogue};

const MAX_BYTES: u64 = 1 << 20;
const MAX_DEPTH: usize = 16;

pub(super) fn read(path: &Path) -> Result<Vec<Entry>, ConfigError> {
    let text = read_bounded(path).map_err(|error| ConfigError::Unreadable { path: path.into(), error })?;
    let mut walk =
        Walk { path, events: Vec::new().into_iter(), line: 1, anchors: BTreeMap::new(), entries: Vec::new() };
    // Pasted from a web page, it looks like a space, but YAML takes it for a letter.
    let is_structural = |line: &str| line.starts_with('\u{a0}') || line.contains(":\u{a0}") || line.contains("-\u{a0}");
    if let Some(index) = text.lines().position(|line| line.split('#').next().is_some_and(is_structural)) {
        walk.line = index + 1;
        return Err(walk.malformed("there is a non-breaking space: replace it with an ordinary one"));
    }
    let events: Result<Vec<_>, _> =
        Parser::new_from_str(&text).map(|next| next.map(|(event, span)| (event, span.start.line()))).collect();
    match events {
        Ok(events) => walk.events = events.into_iter(),
        Err(error) => {
            walk.line = error.marker().line();
            return Err(walk.malformed(&format!(
                "{}: write each setting as `key: value`, indent with spaces, and quote a value that has `[`, `*` or `: `",
                error.info().escape_debug().to_string().replace("\\'", "'")
            )));
        }
    }
    while let Some(event) = walk.next() {
        match event {
            Event::MappingStart { .. } => walk.mapping("", 0)?,
            event if is_null(&event) => {}
            _ => return Err(walk.malformed("write each setting as `key: value`, with a colon and a space")),
        }
    }
    Ok(walk.entries)
}

fn read_bounded(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it is larger than the limit of 1 MiB"));
    }
    io::read_to_string(bytes.as_slice())
}

struct Walk<'a> {
    path: &'a Path,
    events: vec::IntoIter<(Event<'a>, usize)>,
    /// The line of the last event.
    line: usize,
    anchors: BTreeMap<usize, String>,
    entries: Vec<Entry>,
}

impl<'a> Walk<'a> {
    /// The next node, or the end of a collection.
    fn next(&mut self) -> Option<Event<'a>> {
        let is_structure =
            |event: &Event| event.is_node() || matches!(event, Event::MappingEnd { .. } | Event::SequenceEnd { .. });
        let (event, line) = self.events.find(|(event, _)| is_structure(event))?;
        self.line = line;
        Some(event)
    }

    fn mapping(&mut self, prefix: &str, depth: usize) -> Result<(), ConfigError> {
        if depth > MAX_DEPTH {
            return Err(self.malformed("no setting is nested this deeply: check the indentation"));
        }
        loop {
            let key = match self.next() {
                Some(Event::Scalar { value, .. }) => format!("{prefix}{}", value.trim()),
                Some(Event::MappingEnd { .. }) | None => return Ok(()),
                Some(_) => return Err(self.malformed("a key must be plain text, such as `node.name`")),
            };
            let origin = self.origin();
            match self.next() {
                Some(Event::MappingStart { .. }) => self.mapping(&format!("{key}."), depth + 1)?,
                Some(event) if !is_null(&event) => {
                    let value = self.value(event, true)?;
                    self.entries.push(Entry { key, value, origin });
                }
                // A heading whose settings are all commented out.
                _ if catalogue().any(|spec| spec.keys().any(|known| known.starts_with(&format!("{key}.")))) => {}
                // Most often a template's value that was never filled in, for which the default is no substitute.
                _ => {
                    TABLE.find(&key).map_err(|error| ConfigError::Refused { origin: origin.clone(), error })?;
                    let problem = format!("{key:?} has no value: give one, `[]` for an empty list, or remove the line");
                    return Err(ConfigError::Malformed { origin, problem });
                }
            }
        }
    }

    /// A scalar's text, or a list's items with commas between them.
    fn value(&mut self, event: Event<'a>, may_be_list: bool) -> Result<String, ConfigError> {
        let (anchor, text) = match event {
            Event::Scalar { value, anchor_id, .. } => (anchor_id, value.into_owned()),
            Event::SequenceStart { anchor_id, .. } if may_be_list => {
                let mut items = Vec::new();
                while let Some(item) = self.next().filter(|item| !matches!(item, Event::SequenceEnd { .. })) {
                    if !is_null(&item) {
                        items.push(self.value(item, false)?);
                    }
                }
                (anchor_id, items.join(","))
            }
            // Short values only, so that aliases cannot multiply the file's size by much.
            Event::Alias { anchor_id, .. } => match self.anchors.get(&anchor_id).filter(|text| text.len() <= 1024) {
                Some(text) => return Ok(text.clone()),
                None => return Err(self.malformed("an alias may stand only for a short value or list: write it out")),
            },
            _ => return Err(self.malformed("a list holds plain values: quote an item such as \"[::1]\" or \"a: b\"")),
        };
        self.anchors.insert(anchor, text.clone());
        Ok(text)
    }

    fn origin(&self) -> Origin {
        Origin::File { path: self.path.into(), line: self.line }
    }

    fn malformed(&self, problem: &str) -> ConfigError {
        ConfigError::Malformed { origin: self.origin(), problem: problem.into() }
    }
}

fn is_null(event: &Event) -> bool {
    matches!(event, Event::Scalar { value, style: ScalarStyle::Plain { .. }, .. }
        if ["", "~", "null", "Null", "NULL"].contains(&value.as_ref()))
}

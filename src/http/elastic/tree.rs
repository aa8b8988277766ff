//! Reads JSON into a tree, and `filter_path`: what the filter drops is never built.

use crate::api::matches_pattern;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value, json};

/// Paths to keep and paths to drop, each as its parts. The default keeps everything.
#[derive(Default)]
pub struct Filter {
    keep: Vec<Vec<String>>,
    drop: Vec<Vec<String>>,
}

impl Filter {
    pub fn new(paths: &[&str]) -> Self {
        let mut filter = Self::default();
        for path in paths {
            let (list, path) =
                path.strip_prefix('-').map_or((&mut filter.keep, *path), |path| (&mut filter.drop, path));
            let marked = path.replace("\\.", "\0");
            let mut parts = Vec::from_iter(marked.split('.').map(|part| part.replace('\0', ".")));
            parts.dedup_by(|one, other| one == "**" && other == "**");
            list.push(parts);
        }
        filter
    }

    pub fn is_empty(&self) -> bool {
        self.keep.is_empty() && self.drop.is_empty()
    }

    /// Refuses a key that is given twice, since one of its values would be lost.
    pub fn read(&self, json: &[u8]) -> serde_json::Result<Value> {
        let keep = (!self.keep.is_empty()).then(|| self.keep.iter().map(Vec::as_slice).collect());
        let sieve = Sieve { keep, drop: self.drop.iter().map(Vec::as_slice).collect() };
        let mut reader = serde_json::Deserializer::from_slice(json);
        let kept = (&sieve).deserialize(&mut reader)?;
        reader.end()?;
        Ok(kept.unwrap_or_else(|| if json.starts_with(b"[") { json!([]) } else { json!({}) }))
    }
}

/// What is left of each path at some place in the tree.
type Rests<'a> = Vec<&'a [String]>;

struct Sieve<'a> {
    /// Absent once a path to keep has ended, and so holds for all below.
    keep: Option<Rests<'a>>,
    drop: Rests<'a>,
}

/// The paths that go on below a key; or none, if one of them ends at it.
fn descend<'a>(paths: &Rests<'a>, key: &str) -> Option<Rests<'a>> {
    let mut rests = Rests::new();
    for &path in paths {
        let (any_depth, next) = if path[0] == "**" { (Some(path), &path[1..]) } else { (None, path) };
        let (part, rest) = next.split_first()?;
        for rest in any_depth.into_iter().chain(matches_pattern(part, key).then_some(rest)) {
            if rest.is_empty() {
                return None;
            } else if !rests.iter().any(|known| std::ptr::eq(*known, rest)) {
                rests.push(rest);
            }
        }
    }
    Some(rests)
}

impl Sieve<'_> {
    fn below(&self, key: &str) -> Option<Self> {
        let keep = self.keep.as_ref().and_then(|paths| descend(paths, key));
        let drop = descend(&self.drop, key)?;
        keep.as_ref().is_none_or(|paths| !paths.is_empty()).then_some(Self { keep, drop })
    }

    fn kept<E>(&self, has_matches: bool, value: impl Into<Value>) -> Result<Option<Value>, E> {
        Ok((has_matches || self.keep.is_none()).then(|| value.into()))
    }
}

impl<'de> DeserializeSeed<'de> for &Sieve<'_> {
    type Value = Option<Value>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident: $type:ty),+) => {$(
        fn $visit<E>(self, value: $type) -> Result<Self::Value, E> {
            self.kept(false, value)
        }
    )+};
}

impl<'de> Visitor<'de> for &Sieve<'_> {
    type Value = Option<Value>;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("JSON")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        self.kept(false, ())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let mut kept = Vec::new();
        while let Some(item) = items.next_element_seed(self)? {
            kept.extend(item);
        }
        self.kept(!kept.is_empty(), kept)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let mut kept = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            if kept.contains_key(&key) {
                return Err(A::Error::custom(format_args!("the key {key:?} is given twice")));
            }
            let value = match self.below(&key) {
                Some(sieve) => entries.next_value_seed(&sieve)?,
                None => entries.next_value::<IgnoredAny>().map(|_| None)?,
            };
            kept.extend(value.map(|value| (key, value)));
        }
        self.kept(!kept.is_empty(), kept)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_keep_and_drop() {
        let tree = br#"{"a":{"b":[{"c":1,"d":2},{"d":null}],"e":{}},"f.g":3,"c":[]}"#;
        for (paths, expected) in [
            ("a.b.c", json!({ "a": { "b": [{ "c": 1 }] } })),
            ("**.c", json!({ "a": { "b": [{ "c": 1 }] }, "c": [] })),
            ("**.**.a.**.**.e", json!({ "a": { "e": {} } })),
            ("*.*.d", json!({ "a": { "b": [{ "d": 2 }, { "d": null }] } })),
            ("a.**,-a.b", json!({ "a": { "e": {} } })),
            ("-a,-c*", json!({ "f.g": 3 })),
            (r"f\.g", json!({ "f.g": 3 })),
            ("a.b.c.deeper,nothing,.", json!({})),
        ] {
            assert_eq!(Filter::new(&Vec::from_iter(paths.split(','))).read(tree).unwrap(), expected, "{paths}");
        }
    }
}

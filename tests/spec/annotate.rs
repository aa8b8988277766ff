//! A second decoder, which knows only the published layouts and explains each byte that it reads.

use crate::{hex, schema};
use quorate::state::encoding::{Field, Layout, Schema};

/// One line for each part of a frame: its bytes, then what they are. Panics unless the layouts account for all.
pub fn annotate(frame: &[u8]) -> String {
    let (header, body) = frame.split_at(8);
    let schema = schema();
    let mut walk = Walk { schema: &schema, rest: body, depth: 0, lines: String::new() };
    assert_eq!(header[..4], (body.len() as u32).to_be_bytes());
    assert_eq!(header[4..], crc32fast::hash(body).to_be_bytes());
    walk.line(&header[..4], &format!("a body of {} bytes", body.len()));
    walk.line(&header[4..], "its CRC-32");
    walk.value("", "Message", body);
    assert!(walk.rest.is_empty(), "the layouts leave {} unread", hex(walk.rest));
    walk.lines
}

struct Walk<'a> {
    schema: &'a Schema,
    rest: &'a [u8],
    depth: usize,
    lines: String,
}

impl<'a> Walk<'a> {
    fn line(&mut self, bytes: &[u8], meaning: &str) {
        let mut rows = bytes.chunks(10).map(hex);
        self.lines += &format!("{:30} # {}{meaning}\n", rows.next().unwrap_or_default(), "  ".repeat(self.depth));
        self.lines.extend(rows.map(|row| row + "\n"));
    }

    /// Explains all that has been read since `start`.
    fn explain(&mut self, start: &[u8], meaning: &str) {
        self.line(&start[..start.len() - self.rest.len()], meaning);
    }

    fn take(&mut self, count: u64) -> &'a [u8] {
        self.rest.split_off(..count as usize).expect("the bytes end too soon")
    }

    fn uint(&mut self) -> u64 {
        let size = self.rest.iter().position(|byte| *byte < 0x80).expect("a number has no end") + 1;
        self.take(size as u64).iter().rev().fold(0, |high, byte| high << 7 | u64::from(byte & 0x7f))
    }

    fn value(&mut self, label: &str, type_name: &str, start: &'a [u8]) {
        if let Some(inner) = type_name.strip_prefix("optional ") {
            match self.rest.split_off_first() {
                None => self.explain(start, &format!("{label}absent, and left off")),
                Some(0) => self.explain(start, &format!("{label}absent")),
                Some(_) => self.value(&format!("{label}present, "), inner, start),
            }
        } else if let Some(item) = type_name.strip_prefix("list of ") {
            self.items(label, &[("", item)], start);
        } else if let Some((key, value)) = type_name.strip_prefix("map from ").and_then(|it| it.split_once(" to ")) {
            self.items(label, &[("key: ", key), ("value: ", value)], start);
        } else if let Some((first, second)) = type_name.split_once(" then ") {
            self.value(label, first, start);
            self.value("then: ", second, self.rest);
        } else if let Some((.., layout)) = self.schema.types.iter().find(|(name, ..)| *name == type_name) {
            match layout {
                Layout::Alias(other) => self.value(label, other, start),
                Layout::Record(fields) => self.record(&format!("{label}{type_name}"), fields, start),
                Layout::Union(variants) => {
                    let tag = self.uint();
                    let variant = variants.iter().find(|variant| variant.tag == tag).expect("an unknown tag");
                    self.record(&format!("{label}{} (tag {tag})", variant.name), &variant.fields, start);
                }
            }
        } else {
            let shown = self.primitive(type_name);
            self.explain(start, &format!("{label}{shown}"));
        }
    }

    fn primitive(&mut self, type_name: &str) -> String {
        match type_name {
            "uint" | "uint32" => self.uint().to_string(),
            "micros" => format!("{} microseconds", self.uint()),
            "bool" => (self.take(1) == [1]).to_string(),
            "token" => hex(self.take(8)).replace(' ', ""),
            "float" => f64::from_be_bytes(self.take(8).try_into().unwrap()).to_string(),
            "bytes" | "text" | "address" => {
                let length = self.uint();
                format!("\"{}\"", self.take(length).escape_ascii())
            }
            _ => panic!("spec/encoding.md does not define the type {type_name}"),
        }
    }

    fn items(&mut self, label: &str, parts: &[(&str, &str)], start: &[u8]) {
        let count = self.uint();
        self.explain(start, &format!("{label}a count of {count}"));
        self.depth += 1;
        for (label, type_name) in (0..count).flat_map(|_| parts) {
            self.value(label, type_name, self.rest);
        }
        self.depth -= 1;
    }

    fn record(&mut self, label: &str, fields: &[Field], start: &[u8]) {
        let length = self.uint();
        self.explain(start, &format!("{label}, length {length}"));
        let inside = self.take(length);
        let after = std::mem::replace(&mut self.rest, inside);
        self.depth += 1;
        for field in fields {
            self.value(&format!("{}: ", field.name), &field.type_name, self.rest);
        }
        assert!(self.rest.is_empty(), "the layout of {label} leaves {} unread", hex(self.rest));
        (self.rest, self.depth) = (after, self.depth - 1);
    }
}

//! Makes well-formed values of any type on the wire, from new parts and from parts that it has overheard.

use crate::dice::Dice;
use crate::shapes::{SHAPES, Shape};
use quorate::state::encoding::{Encode, Reader};
use quorate::state::settings::{INDEX_TABLE, catalogue};
use quorate::state::{Change, ClusterState, Draft, Position, Publication, Term, Version};
use std::collections::VecDeque;
use std::sync::LazyLock;

const REMEMBERED: usize = 6;
/// A list is made long only while the value is smaller than this.
const LARGE: usize = 16 << 10;
const WORDS: [&str; 12] = ["a", "b", "n0", "n1", "n2", "a/1", "", "*", "_name", "a,b", "é\n", "disk_free_bytes"];
const SETTING_VALUES: [&str; 20] = [
    "1",
    "2",
    "0",
    "3",
    "true",
    "false",
    "none",
    "all",
    "a",
    "n0",
    "n1,n2",
    "5ms",
    "100ms",
    "10s",
    "1kb",
    "0b",
    "1tb",
    "50%",
    "-1",
    "2147483647",
];

static SETTING_KEYS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let specs = catalogue().filter(|spec| spec.dynamic).chain(INDEX_TABLE.specs());
    specs.flat_map(|spec| ["a", "_name"].map(|member| spec.name.replace('*', member))).collect()
});

pub struct Maker<'a> {
    pub dice: Dice<'a>,
    /// Recent encodings, by shape. Ids, terms and secrets that the receiver knows get a message past its first check.
    heard: Vec<VecDeque<Vec<u8>>>,
    /// Whether the last text was a setting's key.
    wants_value: bool,
}

impl<'a> Maker<'a> {
    pub fn new(input: &'a [u8]) -> Self {
        Self { dice: Dice(input), heard: vec![VecDeque::new(); SHAPES.all.len()], wants_value: false }
    }

    pub fn encoded<T>(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.put(SHAPES.of::<T>(), &mut bytes);
        bytes
    }

    pub fn make<T: Encode>(&mut self) -> T {
        T::from_bytes(&self.encoded::<T>()).expect("a well-formed value must decode")
    }

    /// A few changes of any kind, under the right hash.
    pub fn publication(&mut self, base: &ClusterState, term: Term) -> Publication {
        let mut draft = Draft::on(base);
        for _ in 0..=self.dice.below(4) {
            match self.make() {
                Change::Begin(_) => draft.end_transaction(),
                change => draft.change(change),
            }
        }
        draft.finish(Position { term, version: Version(base.position().version.0 + 1) })
    }

    pub fn overhear<T: Encode>(&mut self, value: &T) {
        self.note(SHAPES.of::<T>(), &mut &value.to_bytes()[..]);
    }

    fn put(&mut self, shape: usize, out: &mut Vec<u8>) {
        let heard = &self.heard[shape];
        // Most values are new as a whole, and made of known parts.
        let is_plain = !matches!(SHAPES.all[shape], Shape::Record(_) | Shape::List(_));
        if !heard.is_empty() && self.dice.one_in(3) != (is_plain || heard[0].len() < 24) {
            let old = &heard[self.dice.below(heard.len())];
            return match SHAPES.all[shape] {
                Shape::Number { most } => {
                    let step = self.dice.pick(&[0, 0, 0, 0, 1, 1, -1, 2]);
                    number(&mut &old[..]).saturating_add_signed(step).min(most).put(out)
                }
                _ => out.extend_from_slice(old),
            };
        }
        match &SHAPES.all[shape] {
            Shape::Number { most } => self.dice.number().min(*most).put(out),
            Shape::Micros => self.dice.pick(&[5_000_000, 1_000_000, 0, 1000, 3_600_000_000, u64::MAX]).put(out),
            Shape::Flag => self.dice.one_in(2).put(out),
            Shape::Token => out.extend(self.dice.number().to_be_bytes()),
            Shape::Bytes if self.dice.one_in(16) => sized(&vec![7; self.dice.pick(&[300, 4097])], out),
            Shape::Bytes => sized(self.dice.bytes(7), out),
            Shape::Text { is_setting } => sized(self.text(*is_setting).as_bytes(), out),
            Shape::Address => {
                sized(self.dice.pick(&["127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:9", "[::1]:0"]).as_bytes(), out)
            }
            Shape::Optional(_) if !self.dice.one_in(2) => false.put(out),
            Shape::Optional(inner) => {
                true.put(out);
                self.put(*inner, out);
            }
            Shape::List(item) if out.len() < LARGE && self.dice.one_in(64) => {
                let mut one = Vec::new();
                self.put(*item, &mut one);
                let count = self.dice.pick(&[17, 300, 10_001]).min(2 * LARGE / one.len());
                (count as u64).put(out);
                out.extend(one.repeat(count));
            }
            Shape::List(item) => {
                let count: u64 = if self.dice.is_empty() { 0 } else { self.dice.pick(&[1, 0, 1, 2, 0, 3]) };
                count.put(out);
                (0..count).for_each(|_| self.put(*item, out));
            }
            Shape::Pair(first, second) => [first, second].into_iter().for_each(|part| self.put(*part, out)),
            Shape::Record(fields) => {
                let start = out.len();
                fields.iter().for_each(|field| self.put(*field, out));
                let length = (out.len() - start) as u64;
                out.splice(start..start, length.to_bytes());
            }
            Shape::Union(variants) => {
                let (tag, record) = self.dice.pick(variants);
                tag.put(out);
                self.put(record, out);
            }
        }
    }

    fn text(&mut self, is_setting: bool) -> String {
        let wants_value = std::mem::take(&mut self.wants_value);
        match self.dice.below(16) {
            15 => "x".repeat(self.dice.pick(&[256, 257, 4096, 4097])),
            14 => String::from_utf8_lossy(self.dice.bytes(15)).into(),
            ..14 if is_setting && wants_value => self.dice.pick(&SETTING_VALUES).into(),
            ..14 if is_setting => {
                self.wants_value = true;
                self.dice.pick(&SETTING_KEYS)
            }
            _ => self.dice.pick(&WORDS).into(),
        }
    }

    /// Takes one value off the front of `bytes`, and remembers its parts.
    fn note(&mut self, shape: usize, bytes: &mut &[u8]) {
        let start = *bytes;
        match &SHAPES.all[shape] {
            Shape::Flag => return *bytes = &bytes[1..],
            Shape::Micros | Shape::Number { .. } => _ = number(bytes),
            Shape::Token => *bytes = &bytes[8..],
            Shape::Bytes | Shape::Text { .. } | Shape::Address => _ = unsize(bytes),
            Shape::Optional(inner) => {
                if !bytes.is_empty() && number(bytes) == 1 {
                    self.note(*inner, bytes);
                }
                return;
            }
            Shape::List(item) => (0..number(bytes)).for_each(|_| self.note(*item, bytes)),
            Shape::Pair(first, second) => return [first, second].into_iter().for_each(|part| self.note(*part, bytes)),
            Shape::Record(fields) => {
                let mut inside = unsize(bytes);
                fields.iter().for_each(|field| self.note(*field, &mut inside));
            }
            Shape::Union(variants) => {
                let tag = number(bytes);
                return self.note(variants.iter().find(|(known, _)| *known == tag).expect("a known tag").1, bytes);
            }
        }
        let (value, heard) = (&start[..start.len() - bytes.len()], &mut self.heard[shape]);
        let is_setting = matches!(SHAPES.all[shape], Shape::Text { is_setting: true });
        if !is_setting && value.len() < 1024 && heard.iter().all(|old| old != value) {
            heard.truncate(REMEMBERED - 1);
            heard.push_front(value.to_vec());
        }
    }
}

fn sized(bytes: &[u8], out: &mut Vec<u8>) {
    (bytes.len() as u64).put(out);
    out.extend_from_slice(bytes);
}

fn number(bytes: &mut &[u8]) -> u64 {
    let value = u64::take(&mut Reader::new(bytes)).expect("a number");
    *bytes = &bytes[bytes.iter().take_while(|byte| **byte >= 0x80).count() + 1..];
    value
}

fn unsize<'b>(bytes: &mut &'b [u8]) -> &'b [u8] {
    let length = number(bytes) as usize;
    bytes.split_off(..length).expect("as many bytes as the length says")
}

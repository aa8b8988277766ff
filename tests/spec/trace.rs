//! The files in `spec/traces/`.

use crate::{decode, frame, hex, spec_path};
use quorate::wire::{HELLO, Message};
use std::fs;

#[derive(Clone)]
pub struct Line {
    pub connection: String,
    pub from_dialler: bool,
    /// The hello, or one frame.
    pub bytes: Vec<u8>,
}

impl Line {
    fn parse(text: &str) -> Option<Self> {
        let mut words = text.split('#').next()?.split_whitespace();
        let (connection, from_dialler) = (words.next()?.into(), words.next()? == ">");
        Some(Self {
            connection,
            from_dialler,
            bytes: words.map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect(),
        })
    }

    /// Nothing for the hello.
    pub fn message(&self) -> Option<Message> {
        (self.bytes != HELLO).then(|| decode([&HELLO, &self.bytes[..]]).unwrap().pop().expect("a known message"))
    }

    pub fn text(&self) -> String {
        let name = self.message().as_ref().map_or("hello", Message::variant);
        format!("{} {} {} # {name}\n", self.connection, if self.from_dialler { '>' } else { '<' }, hex(&self.bytes))
    }
}

pub fn read(name: &str) -> Vec<Line> {
    fs::read_to_string(spec_path("traces").join(name)).unwrap().lines().filter_map(Line::parse).collect()
}

/// Every trace, with its file's name.
pub fn all() -> Vec<(String, Vec<Line>)> {
    let names = fs::read_dir(spec_path("traces")).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    let traces: Vec<_> =
        names.filter(|name| name.ends_with(".trace")).map(|name| (name.clone(), read(&name))).collect();
    assert!(!traces.is_empty());
    traces
}

#[test]
fn every_captured_frame_decodes_and_encodes_to_the_same_bytes() {
    for (name, lines) in all() {
        for line in lines {
            let Some(message) = line.message() else { continue };
            assert_eq!(frame(&message), line.bytes, "in {name}: {message:?}");
            crate::annotate::annotate(&line.bytes);
        }
    }
}

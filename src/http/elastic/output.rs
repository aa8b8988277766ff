//! Writing answers, and `pretty`.

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};
use std::io::{self, Write};

pub const JSON: &str = "application/json; charset=UTF-8";
pub const TEXT: &str = "text/plain; charset=UTF-8";

pub fn respond(content_type: &'static str, body: impl Into<Body>) -> Response {
    ([(CONTENT_TYPE, content_type)], body.into()).into_response()
}

pub fn encode(value: &impl Serialize, pretty: bool) -> Vec<u8> {
    let mut bytes = Vec::new();
    let written = match pretty {
        true => value.serialize(&mut Serializer::with_formatter(&mut bytes, Pretty::default())),
        false => value.serialize(&mut Serializer::new(&mut bytes)),
    };
    written.expect("every key is text, and memory takes every write");
    bytes.extend(pretty.then_some(b'\n'));
    bytes
}

/// Elasticsearch's layout, which scripts search as text: a space on both sides of a colon, and one in `{ }` and `[ ]`.
#[derive(Default)]
struct Pretty {
    depth: usize,
    is_empty: bool,
}

impl Pretty {
    fn open<W: ?Sized + Write>(&mut self, out: &mut W, bracket: &str) -> io::Result<()> {
        (self.depth, self.is_empty) = (self.depth + 1, true);
        out.write_all(bracket.as_bytes())
    }

    fn item<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.is_empty = false;
        write!(out, "{}\n{:width$}", if first { "" } else { "," }, "", width = 2 * self.depth)
    }

    fn close<W: ?Sized + Write>(&mut self, out: &mut W, bracket: &str) -> io::Result<()> {
        self.depth -= 1;
        if std::mem::take(&mut self.is_empty) { out.write_all(b" ") } else { self.item(out, true) }?;
        out.write_all(bracket.as_bytes())
    }
}

impl Formatter for Pretty {
    fn begin_array<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, "[")
    }

    fn begin_array_value<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.item(out, first)
    }

    fn end_array<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, "]")
    }

    fn begin_object<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, "{")
    }

    fn begin_object_key<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.item(out, first)
    }

    fn begin_object_value<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b" : ")
    }

    fn end_object<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, "}")
    }
}

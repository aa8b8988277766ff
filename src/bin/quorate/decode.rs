//! `quorate decode`: prints a trace, or the raw bytes of one direction of a connection, message by message.

use crate::context::Context;
use anyhow::{Context as _, Result, bail, ensure};
use quorate::state::Change;
use quorate::state::encoding::take_all;
use quorate::wire::{Decoder, FrameLimit, HELLO, Message};
use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

const FORMAT: &str =
    "expected `CONNECTION > HEX` or `CONNECTION < HEX`, or a file of raw bytes that starts 00 00 47 47";

#[derive(clap::Args)]
pub struct Arguments {
    /// A trace as in spec/traces, or the raw bytes of one direction of a connection
    file: PathBuf,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<()> {
        let bytes = std::fs::read(&self.file).with_context(|| format!("can't read {:?}", self.file))?;
        let out = BufWriter::new(io::stdout().lock());
        let mut printer = Printer { out, json: context.json, streams: BTreeMap::new() };
        let result = if bytes.starts_with(&HELLO) { printer.feed("", &bytes) } else { printer.trace(&bytes) };
        printer.out.flush()?;
        result.and_then(|()| printer.check_ends()).with_context(|| format!("can't decode {:?}", self.file))
    }
}

struct Printer<W> {
    out: W,
    json: bool,
    /// Each direction of each connection, and how many bytes it has had.
    streams: BTreeMap<String, (Decoder, usize)>,
}

impl<W: Write> Printer<W> {
    fn trace(&mut self, file: &[u8]) -> Result<()> {
        let text = String::from_utf8_lossy(file);
        for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
            self.line(line.split('#').next().unwrap_or_default()).with_context(|| format!("line {number}"))?;
        }
        ensure!(!self.streams.is_empty(), "it holds no bytes; {FORMAT}");
        Ok(())
    }

    fn line(&mut self, line: &str) -> Result<()> {
        match &line.split_whitespace().collect::<Vec<_>>()[..] {
            [] => Ok(()),
            [connection, direction @ (">" | "<"), hex @ ..] => {
                let bytes = from_hex(&hex.concat()).context("the bytes must be pairs of hex digits")?;
                self.feed(&format!("{} {direction} ", connection.escape_debug()), &bytes)
            }
            _ => bail!(FORMAT),
        }
    }

    /// Goes byte by byte, to see also the ends of what the decoder skips.
    fn feed(&mut self, stream: &str, bytes: &[u8]) -> Result<()> {
        let (mut decoder, mut offset) = self.streams.remove(stream).unwrap_or_default();
        decoder.limit = FrameLimit::FromServer;
        for mut byte in bytes.chunks(1) {
            let start = offset - decoder.unfinished();
            offset += 1;
            match decoder.next(&mut byte).with_context(|| format!("at byte {start} of the stream"))? {
                Some(message) => self.message(stream, &message)?,
                None if decoder.unfinished() > 0 => {}
                None if start == 0 => self.print(stream, "Hello", "Hello", &[])?,
                None => self.print(stream, "Unknown", "Unknown: a message of a later version", &[])?,
            }
        }
        self.streams.insert(stream.into(), (decoder, offset));
        Ok(())
    }

    /// `Debug` escapes every character that could steer a terminal.
    fn message(&mut self, stream: &str, message: &Message) -> Result<()> {
        let mut rest = message.clone();
        let bodies = match &mut rest {
            Message::Publish { diffs, .. } => diffs.iter_mut().map(|diff| std::mem::take(&mut diff.body)).collect(),
            Message::SnapshotChunk { body, .. } => vec![std::mem::take(body)],
            _ => return self.print(stream, message.variant(), &format!("{message:?}"), &[]),
        };
        let changes: Vec<Change> = take_all(&bodies.concat()).context("a body of changes is malformed")?;
        let changes: Vec<_> = changes.iter().map(|change| format!("{change:?}")).collect();
        self.print(stream, message.variant(), &format!("{rest:?}").replace(", body: b\"\"", ""), &changes)
    }

    fn print(&mut self, stream: &str, kind: &str, text: &str, changes: &[String]) -> Result<()> {
        if self.json {
            let row =
                serde_json::json!({ "stream": stream.trim_end(), "type": kind, "text": text, "changes": changes });
            return Ok(writeln!(self.out, "{row}")?);
        }
        writeln!(self.out, "{stream}{text}")?;
        Ok(changes.iter().try_for_each(|change| writeln!(self.out, "    {change}"))?)
    }

    fn check_ends(&self) -> Result<()> {
        for (stream, (decoder, _)) in &self.streams {
            ensure!(decoder.unfinished() == 0, "the stream {stream}ends {} bytes into a frame", decoder.unfinished());
        }
        Ok(())
    }
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    text.as_bytes().chunks(2).map(|pair| Some((digit(&pair[0])? << 4 | digit(pair.get(1)?)?) as u8)).collect()
}

//! Checks `spec/` against the code. `UPDATE_DOCS=1 cargo test --test spec` rewrites its generated parts.

mod annotate;
#[cfg(all(feature = "cli", unix))]
mod capture;
mod codec;
#[cfg(feature = "cli")]
mod decode_command;
mod dissector;
mod examples;
mod hash;
mod layouts;
mod limits;
mod replay;
mod socket;
mod trace;

use quorate::state::encoding::{Encode, Schema};
use quorate::wire::{Decoder, FrameError, FrameLimit, Message, encode_frame};
use std::path::{Path, PathBuf};
use std::{env, fs};

fn spec_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("spec").join(name)
}

fn schema() -> Schema {
    let mut schema = Schema::default();
    Message::describe(&mut schema);
    schema
}

fn frame(message: &Message) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_frame(message, &mut bytes);
    bytes
}

/// Frames a body that the codec would not write.
fn frame_of(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), &crc32fast::hash(body).to_be_bytes(), body].concat()
}

/// Decodes one direction of a connection.
fn decode<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<Message>, FrameError> {
    let (mut decoder, mut messages) = (Decoder::default(), Vec::new());
    decoder.limit = FrameLimit::FromServer;
    for mut piece in pieces {
        while let Some(message) = decoder.next(&mut piece)? {
            messages.push(message);
        }
    }
    Ok(messages)
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" ")
}

/// Checks a generated file, or with `UPDATE_DOCS` writes it.
fn assert_current(name: &str, text: &str) {
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(spec_path(name), text).unwrap();
    }
    let stored = fs::read_to_string(spec_path(name)).unwrap();
    let difference = stored.lines().zip(text.lines()).find(|(stored, wanted)| stored != wanted);
    assert!(
        stored.lines().eq(text.lines()),
        "spec/{name} is out of date; run `UPDATE_DOCS=1 cargo test --test spec`. First difference: {difference:#?}"
    );
}

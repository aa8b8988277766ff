//! The hello and the frames that follow it.

use super::Message;
use crate::state::encoding::{Encode, Malformed, Reader};
use byteorder::{BigEndian, ByteOrder};

/// The first four bytes, in both directions.
pub const HELLO: [u8; 4] = [0x00, 0x00, 0x47, 0x47];
/// The body's length, then its CRC-32.
const HEADER: usize = 8;

/// The largest body that a connection takes, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameLimit {
    BeforeHandshake = 64 << 10,
    FromCaller = 9 << 20,
    FromServer = 96 << 20,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("expected Quorate's hello, but got {}: {}", .0.escape_ascii(), guess_protocol(.0))]
    Foreign(Vec<u8>),
    #[error("a frame of {length} bytes is over the limit of {limit}")]
    TooLarge { length: usize, limit: usize },
    #[error("a frame's checksum is wrong")]
    Checksum,
    #[error("a malformed message: {0}")]
    Malformed(#[from] Malformed),
}

/// Names the likely mistake, from the first bytes alone.
fn guess_protocol(start: &[u8]) -> &'static str {
    const HTTP: &str = "this is an HTTP client; point it at http.port (4847 by default), not at transport.port";
    const KNOWN: [(&[u8], &str); 14] = [
        (b"HTTP", "this is an HTTP port; use the server's transport.port (4747 by default)"),
        (b"GET ", HTTP),
        (b"PUT ", HTTP),
        (b"POST", HTTP),
        (b"HEAD", HTTP),
        (b"DELE", HTTP),
        (b"OPTI", HTTP),
        (b"PRI ", "this is an HTTP/2 or gRPC client; Quorate has its own protocol on this port"),
        (b"\x16\x03", "the other side speaks TLS and this side does not; give both the same certificates, or neither"),
        (b"\x15\x03", "the other side requires TLS; give this side certificates (security.certs, or --certs)"),
        (b"SSH-", "this is SSH; check the port"),
        (b"ES", "this is an Elasticsearch or OpenSearch node; it can't join a Quorate cluster"),
        (b"*", "this looks like a Redis client; check the port"),
        (b"\0\0\0", "this looks like a PostgreSQL, ZooKeeper or Kafka client; check the port"),
    ];
    let known = KNOWN.iter().find(|(prefix, _)| start.starts_with(prefix));
    known.map_or("this is not a Quorate node or client; check the port", |(_, guess)| guess)
}

/// Appends a message's frame.
pub fn encode_frame(message: &Message, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(&[0; HEADER]);
    message.put(out);
    let (header, body) = out[start..].split_at_mut(HEADER);
    BigEndian::write_u32_into(&[body.len() as u32, crc32fast::hash(body)], header);
}

/// Turns one direction of a connection into messages, however its bytes are split.
///
/// It keeps only an unfinished frame, and only as much of it as has arrived.
#[derive(Debug)]
pub struct Decoder {
    pub limit: FrameLimit,
    greeted: bool,
    unfinished: Vec<u8>,
}

impl Default for Decoder {
    fn default() -> Self {
        Self { limit: FrameLimit::BeforeHandshake, greeted: false, unfinished: Vec::new() }
    }
}

impl Decoder {
    /// Takes bytes off the front of `input` until a message is whole. `None` means that `input` is used up.
    pub fn next(&mut self, input: &mut &[u8]) -> Result<Option<Message>, FrameError> {
        loop {
            let decoded = if self.unfinished.is_empty() && self.wanted(input)? <= input.len() {
                let (unit, rest) = input.split_at(self.wanted(input)?);
                *input = rest;
                self.decode(unit)?
            } else {
                while let missing @ 1.. = self.wanted(&self.unfinished)? - self.unfinished.len() {
                    if input.is_empty() {
                        return Ok(None);
                    }
                    let (part, rest) = input.split_at(missing.min(input.len()));
                    self.unfinished.extend_from_slice(part);
                    *input = rest;
                }
                let unit = std::mem::take(&mut self.unfinished);
                self.decode(&unit)?
            };
            if decoded.is_some() {
                return Ok(decoded);
            }
        }
    }

    /// How many bytes of an unfinished hello or frame it holds.
    pub fn unfinished(&self) -> usize {
        self.unfinished.len()
    }

    /// The size of the hello or frame that `start` begins, as far as `start` shows it.
    fn wanted(&self, start: &[u8]) -> Result<usize, FrameError> {
        if !self.greeted || start.len() < 4 {
            return Ok(4);
        }
        let (length, limit) = (BigEndian::read_u32(start) as usize, self.limit as usize);
        if length > limit { Err(FrameError::TooLarge { length, limit }) } else { Ok(HEADER + length) }
    }

    /// Gives nothing for the hello, and for a message of a later version.
    fn decode(&mut self, unit: &[u8]) -> Result<Option<Message>, FrameError> {
        if !self.greeted {
            self.greeted = true;
            return if unit == HELLO { Ok(None) } else { Err(FrameError::Foreign(unit.to_vec())) };
        }
        let body = &unit[HEADER..];
        if crc32fast::hash(body) != BigEndian::read_u32(&unit[4..]) {
            return Err(FrameError::Checksum);
        }
        match Message::from_bytes(body) {
            Ok(message) => Ok(Some(message)),
            Err(_) if !Message::TAGS.contains(&u64::take(&mut Reader::new(body))?) => Ok(None),
            Err(malformed) => Err(malformed.into()),
        }
    }
}

//! The decoder against what `spec/encoding.md` says of streams, growth and malformed bytes.

use crate::examples::{examples, request};
use crate::{decode, frame, frame_of};
use quorate::state::encoding::Encode;
use quorate::state::{Position, Reason, Term, Version};
use quorate::wire::{Decoder, FrameError, FrameLimit, HELLO, Message, Operation};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

fn after_hello(bytes: &[u8]) -> Result<Vec<Message>, FrameError> {
    decode([&HELLO, bytes])
}

fn fault(body: &[u8]) -> String {
    after_hello(&frame_of(body)).unwrap_err().to_string()
}

/// A message whose frame's length reads as the hello.
pub fn hello_lookalike() -> Message {
    let message = Message::Refused(Reason::Busy.because("x".repeat(18_235)));
    assert_eq!(frame(&message)[..4], HELLO);
    message
}

#[test]
fn a_stream_decodes_alike_however_it_is_split() {
    let mut messages: Vec<_> = examples().into_iter().map(|(_, message)| message).collect();
    messages.insert(3, hello_lookalike());
    let stream: Vec<u8> = HELLO.into_iter().chain(messages.iter().flat_map(frame)).collect();
    for seed in 0..200 {
        let (mut rng, mut rest) = (Xoshiro256PlusPlus::seed_from_u64(seed), &stream[..]);
        let longest = 1 << (seed % 16);
        let pieces = std::iter::from_fn(|| {
            let size = rng.random_range(0..=longest).min(rest.len());
            if rest.is_empty() { None } else { rest.split_off(..size) }
        });
        assert_eq!(decode(pieces).unwrap(), messages, "seed {seed}");
    }
}

#[test]
fn unknown_fields_at_the_end_of_a_record_are_skipped() {
    let vote = Message::Vote { term: Term(2), accepted: Position { term: Term(1), version: Version(9) } };
    assert_eq!(vote.to_bytes(), [35, 4, 2, 2, 1, 9]);
    let grown = [35, 9, 2, 4, 1, 9, 0x01, 0xee, 0x01, 0xff, 0x7f];
    assert_eq!(after_hello(&frame_of(&grown)).unwrap(), [vote]);
}

#[test]
fn an_absent_last_field_may_be_written_or_left_off() {
    let receipt = Message::JoinReceipt { refusal: None };
    assert_eq!(receipt.to_bytes(), [5, 0]);
    assert_eq!(after_hello(&frame_of(&[5, 1, 0])).unwrap(), [receipt]);
}

#[test]
fn unknown_messages_are_skipped() {
    let stream = [frame(&Message::Ping), frame_of(&[0xe8, 0x07, 2, 0xaa, 0xbb]), frame(&Message::Pong)].concat();
    assert_eq!(after_hello(&stream).unwrap(), [Message::Ping, Message::Pong]);
}

#[test]
fn a_flipped_bit_never_gives_a_message() {
    let whole = frame(&request(1, Operation::Get { key: "key".into(), local: false }, None));
    for bit in 0..whole.len() * 8 {
        let mut damaged = whole.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        match after_hello(&damaged) {
            Err(FrameError::Checksum) => {}
            // A longer frame is refused, or still awaited.
            other => assert!(bit < 32 && other.unwrap_or_default().is_empty(), "bit {bit}"),
        }
    }
}

#[test]
fn a_malformed_body_names_its_fault_and_field() {
    let cases: [(&[u8], &str); 10] = [
        (&[], "the bytes end too soon"),
        (&[16, 0, 0], "bytes are left over"),
        (&[12, 1, 1], "the bytes end too soon in Credit.cost"),
        (&[12, 3, 1, 1], "the bytes end too soon in Credit"),
        (&[39, 3, 1, 1, 2], "a flag is neither 0 nor 1 in HeartbeatAck.storing"),
        (&[13, 10, 255, 255, 255, 255, 255, 255, 255, 255, 255, 2], "longer than 64 bits in Unsubscribe.id"),
        (&[1, 8, 7, 6, 128, 128, 128, 128, 16, 1], "longer than 32 bits in HandshakeRequest.request.Greeting.protocol"),
        (&[3, 5, 4, 1, 0, 1, 0xff], "text is not UTF-8 in Refused.refusal.Refusal.detail"),
        (&[9, 3, 1, 99, 0], "an unknown tag in Response.outcome"),
        (&[46, 3, 1, 5, 0], "a list claims more items than fit in Confirm.renewals"),
    ];
    for (body, expected) in cases {
        assert!(fault(body).contains(expected), "{body:?} gave: {}", fault(body));
    }
}

#[test]
fn a_list_has_at_most_262144_items() {
    let confirm =
        |count| Message::Confirm { id: 1, renewals: Vec::new(), lost: vec![Default::default(); count], reads: None };
    assert_eq!(after_hello(&frame(&confirm(262_144))).unwrap(), [confirm(262_144)]);
    assert!(fault(&confirm(262_145).to_bytes()).contains("more items than fit"));
}

#[test]
fn a_list_cannot_reserve_far_more_memory_than_its_bytes() {
    let mut fields = 1000_u64.to_bytes();
    fields.resize(1002, 0);
    let publish = [vec![40], (fields.len() as u64).to_bytes(), fields].concat();
    assert!(fault(&publish).contains("too much memory"), "{}", fault(&publish));
}

#[test]
fn a_frame_over_the_limit_is_refused_at_its_length() {
    use FrameLimit::*;
    assert_eq!(Decoder::default().limit, BeforeHandshake);
    for (stage, limit) in [(BeforeHandshake, 64 << 10), (FromCaller, 9 << 20), (FromServer, 96 << 20)] {
        let announce = |length: usize| {
            let mut decoder = Decoder::default();
            decoder.limit = stage;
            let start = [HELLO, (length as u32).to_be_bytes()].concat();
            decoder.next(&mut &start[..]).map(|_| decoder.unfinished())
        };
        assert_eq!(announce(limit), Ok(4));
        assert_eq!(announce(limit + 1), Err(FrameError::TooLarge { length: limit + 1, limit }));
    }
}

#[test]
fn foreign_first_bytes_are_named() {
    let cases: [(&[u8], &str); 11] = [
        (b"GET /_cluster/health HTTP/1.1\r\n", "point it at http.port"),
        (b"HTTP/1.1 400 Bad Request\r\n", "this is an HTTP port"),
        (b"PRI * HTTP/2.0\r\n", "gRPC"),
        (b"\x16\x03\x01\x00\x40\x01", "the other side speaks TLS"),
        (b"\x15\x03\x03\x00\x02\x02\x32", "the other side requires TLS"),
        (b"SSH-2.0-Example\r\n", "SSH"),
        (b"ES\x00\x00\x00\x20", "Elasticsearch"),
        (b"*2\r\n$3\r\nGET\r\n$1\r\nk\r\n", "Redis"),
        (b"\x00\x00\x00\x2c\x00\x00\x00\x00", "ZooKeeper"),
        (b"\x00\x00\x47\x48", "not a Quorate node"),
        (b"\x1b[2J", "got \\x1b[2J"),
    ];
    for (start, expected) in cases {
        let error = decode([start]).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
        assert_eq!(decode(start.chunks(1)), Err(error));
    }
}

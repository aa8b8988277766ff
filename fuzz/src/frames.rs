//! The frame decoder gives the same messages and the same error, however the stream is split.

use crate::maker::Maker;
use crate::{decoding_limit, within_memory};
use quorate::state::encoding::Encode;
use quorate::wire::{Decoder, FrameError, FrameLimit, HELLO, Message, encode_frame};

pub fn run(input: &[u8]) {
    let mut maker = Maker::new(input);
    let limit = maker.dice.pick(&[FrameLimit::BeforeHandshake, FrameLimit::FromCaller, FrameLimit::FromServer]);
    let sizes: Vec<_> = (0..5).map(|_| 1 + maker.dice.byte() as usize).collect();
    let (stream, sound) = stream(&mut maker, limit);

    let whole = decode(&stream, limit, &[usize::MAX]);
    assert!(whole.0.starts_with(&sound), "a sound frame was lost or changed");
    assert_eq!(decode(&stream, limit, &sizes), whole);
    if stream.len() < 1024 {
        assert_eq!(decode(&stream, limit, &[1]), whole);
    }
}

/// A stream, and the bodies of its frames up to the first that may be faulty.
fn stream(maker: &mut Maker<'_>, limit: FrameLimit) -> (Vec<u8>, Vec<Vec<u8>>) {
    let mut is_sound = !maker.dice.one_in(16);
    let (mut stream, mut sound) = (if is_sound { HELLO.to_vec() } else { Vec::new() }, Vec::new());
    while !maker.dice.is_empty() && stream.len() < 128 << 10 {
        match maker.dice.below(8) {
            ..4 => {
                let message: Message = maker.make();
                encode_frame(&message, &mut stream);
                is_sound &= message.to_bytes().len() <= limit as usize;
                sound.extend(is_sound.then(|| message.to_bytes()));
                continue;
            }
            // A message of a later version is skipped.
            4 if !maker.dice.one_in(32) => {
                frame(&[&[0x7f], maker.dice.bytes(15)].concat(), &mut stream);
                continue;
            }
            4 => frame(&vec![0x7f; FrameLimit::BeforeHandshake as usize + maker.dice.below(2)], &mut stream),
            5 => {
                let mut body = maker.encoded::<Message>();
                maker.dice.damage(&mut body);
                frame(&body, &mut stream);
            }
            6 => frame(maker.dice.bytes(63), &mut stream),
            _ => stream.extend(maker.dice.bytes(15)),
        }
        is_sound = false;
    }
    (stream, sound)
}

fn frame(body: &[u8], stream: &mut Vec<u8>) {
    stream.extend([body.len() as u32, crc32fast::hash(body)].map(u32::to_be_bytes).as_flattened());
    stream.extend(body);
}

/// The messages, encoded again, and then the error or how many bytes are left unfinished.
fn decode(mut stream: &[u8], limit: FrameLimit, sizes: &[usize]) -> (Vec<Vec<u8>>, Result<usize, FrameError>) {
    let (mut decoder, mut messages) = (Decoder::default(), Vec::new());
    decoder.limit = limit;
    for size in sizes.iter().cycle() {
        let Some(mut piece) = stream.split_off(..stream.len().min(*size)).filter(|it| !it.is_empty()) else { break };
        while !piece.is_empty() {
            // What a header claims must reserve nothing: only the bytes that have arrived count.
            match within_memory(decoding_limit(decoder.unfinished() + piece.len()), || decoder.next(&mut piece)) {
                Ok(Some(message)) => messages.push(message.to_bytes()),
                Ok(None) => assert!(piece.is_empty()),
                Err(error) => {
                    assert!(!error.to_string().contains(char::is_control), "{error:?} could forge a log line");
                    return (messages, Err(error));
                }
            }
            assert!(decoder.unfinished() < limit as usize + 8);
        }
    }
    (messages, Ok(decoder.unfinished()))
}

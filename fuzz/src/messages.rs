//! Every well-formed message decodes, and whatever decodes survives a round trip.

use crate::maker::Maker;
use crate::{decoding_limit, within_memory};
use quorate::state::encoding::Encode;
use quorate::wire::Message;

pub fn run(input: &[u8]) {
    let mut maker = Maker::new(input);
    let damages = maker.dice.below(4);
    let mut bytes = maker.encoded::<Message>();
    assert_eq!(round_trip(&bytes), Ok(()), "a well-formed message was refused");
    for _ in 0..damages {
        maker.dice.damage(&mut bytes);
        round_trip(&bytes).ok();
    }
    round_trip(input).ok();
}

fn round_trip(bytes: &[u8]) -> Result<(), String> {
    let decoded = within_memory(decoding_limit(bytes.len()), || Message::from_bytes(bytes));
    let message = decoded.map_err(|error| error.to_string())?;
    let encoded = message.to_bytes();
    let again = Message::from_bytes(&encoded).expect("its own encoding must decode");
    assert_eq!(again.to_bytes(), encoded);
    // A gauge that is not a number differs from itself, but not as text.
    assert!(again == message || format!("{again:?}") == format!("{message:?}"), "{message:?} became {again:?}");
    Ok(())
}

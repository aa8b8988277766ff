//! The hello, frames and messages. `spec/` describes every byte.

mod frame;
mod message;
mod placement;
mod request;

pub use frame::{Decoder, FrameError, FrameLimit, HELLO, encode_frame};
pub use message::*;
pub use placement::{PlacementAnswer, PlacementRequest};
pub use request::*;

use crate::state::Versions;

/// The protocol versions that this build speaks.
pub const PROTOCOL: Versions = Versions { oldest: 1, newest: 1 };

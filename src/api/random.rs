//! True randomness, for ids and secrets.

use super::error::{Error, Result};
use crate::state::Token;

pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| Error::setup(format_args!("can't get random bytes: {error}")))?;
    Ok(bytes)
}

/// Never zero, which stands for "none".
pub(crate) fn random_token() -> Result<Token> {
    Ok(Token(u64::from_le_bytes(random()?).max(1)))
}

//! True randomness, for ids and secrets.

use super::error::Result;
use super::host;
use crate::state::Token;

/// Never zero, which stands for "none".
pub(crate) fn random_token() -> Result<Token> {
    Ok(Token(u64::from_le_bytes(host::random()?).max(1)))
}

//! The JSON forms that the command line and HTTP share.

mod reports;
mod state;
mod transaction;

#[cfg(feature = "http")]
pub use state::{SettingsJson, StateJson};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

/// Adds bytes to an object: as a string if they are UTF-8, and otherwise as `NAME_base64`.
fn with_bytes(mut object: Value, name: &str, bytes: &[u8]) -> Value {
    match std::str::from_utf8(bytes) {
        Ok(text) => object[name] = text.into(),
        Err(_) => object[format!("{name}_base64")] = BASE64_STANDARD.encode(bytes).into(),
    }
    object
}

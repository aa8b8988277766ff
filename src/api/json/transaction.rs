//! A transaction from JSON.

use super::super::error::{Error, ErrorKind, Result};
use super::super::transaction::Transaction;
use crate::state::{LeaseId, Printable};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(default, rename = "if")]
    conditions: Vec<Condition>,
    #[serde(default, rename = "then")]
    writes: Vec<Write>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Condition {
    key: Option<String>,
    revision: Option<u64>,
    value: Option<String>,
    value_base64: Option<String>,
    absent: Option<bool>,
    lock: Option<String>,
    fence: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Write {
    put: Option<String>,
    value: Option<String>,
    value_base64: Option<String>,
    lease: Option<u64>,
    delete: Option<String>,
    delete_prefix: Option<String>,
}

impl Transaction {
    /// Reads `{"if": [CONDITION, ...], "then": [WRITE, ...]}`.
    ///
    /// A condition has `key` with one of `revision`, `value` and `"absent": true`; or `lock` with `fence`. A write has
    /// `put` (the key) with `value` and perhaps `lease`; or `delete`; or `delete_prefix`. Any `value` may be given as
    /// `value_base64` instead.
    pub fn from_json(json: &[u8]) -> Result<Self> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let document: Document = serde_json::from_slice(json).map_err(invalid)?;
        let mut transaction = Self::new();
        for (index, Condition { key, revision, value, value_base64, absent, lock, fence }) in
            document.conditions.into_iter().enumerate()
        {
            transaction = match (key, revision, bytes(value, value_base64)?, absent, lock, fence) {
                (Some(key), Some(revision), None, None, None, None) => transaction.if_revision(key, revision),
                (Some(key), None, Some(value), None, None, None) => transaction.if_value(key, value),
                (Some(key), None, None, Some(true), None, None) => transaction.if_absent(key),
                (None, None, None, None, Some(lock), Some(fence)) => transaction.if_fence(lock, fence),
                _ => {
                    let forms = r#""key" with one of "revision", "value" and "absent": true, or "lock" with "fence""#;
                    return Err(invalid(format_args!("if[{index}] must have {forms}")));
                }
            };
        }
        for (index, Write { put, value, value_base64, lease, delete, delete_prefix }) in
            document.writes.into_iter().enumerate()
        {
            transaction = match (put, bytes(value, value_base64)?, lease, delete, delete_prefix) {
                (Some(key), Some(value), None, None, None) => transaction.put(key, value),
                (Some(key), Some(value), Some(lease), None, None) => transaction.put_leased(key, value, LeaseId(lease)),
                (None, None, None, Some(key), None) => transaction.delete(key),
                (None, None, None, None, Some(prefix)) => transaction.delete_prefix(prefix),
                _ => {
                    return Err(invalid(format_args!(
                        r#"then[{index}] must have "put" with "value", "delete" or "delete_prefix""#
                    )));
                }
            };
        }
        Ok(transaction)
    }
}

fn bytes(text: Option<String>, base64: Option<String>) -> Result<Option<Vec<u8>>> {
    match (text, base64) {
        (Some(_), Some(_)) => Err(invalid(r#"give "value" or "value_base64", not both"#)),
        (None, Some(base64)) => {
            BASE64_STANDARD.decode(base64).map(Some).map_err(|error| invalid(format_args!("value_base64: {error}")))
        }
        (text, None) => Ok(text.map(String::into_bytes)),
    }
}

fn invalid(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Invalid, format_args!("the transaction's JSON is wrong: {}", Printable(&why.to_string())))
}

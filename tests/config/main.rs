//! Settings, config files, certificates and the TLS layer.

#[cfg(feature = "tls")]
mod certs;
#[cfg(feature = "yaml")]
mod load;
mod reference;
mod resolve;
mod settings;
#[cfg(feature = "tls")]
mod tls;

use std::fmt::{Debug, Display};

#[track_caller]
fn assert_refused<T: Debug>(outcome: Result<T, impl Display>, words: &[&str]) {
    match outcome {
        Ok(value) => panic!("expected a refusal with {words:?}, got {value:?}"),
        Err(error) => assert!(words.iter().all(|word| error.to_string().contains(word)), "{words:?} not in: {error}"),
    }
}

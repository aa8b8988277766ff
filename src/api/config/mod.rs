//! A server's configuration.

//! The HTTP API and the status page.

mod elastic;

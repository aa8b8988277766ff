//! The hand-written mio loop, and the side threads for disk and look-ups. It moves bytes and decides nothing.

pub mod clock;
mod connection;
mod disk;
mod event_loop;
mod guest;
mod listener;
mod mailbox;
mod side_thread;
mod stream;
#[cfg(feature = "tls")]
pub mod tls;
mod wakeups;

pub use guest::{Guest, Hosting, Observer, Recipient};
pub use listener::{Limits, bind};
pub use mailbox::{Address, EventLoop};
pub use stream::Security;
pub use wakeups::{Sleeper, Wakeups};

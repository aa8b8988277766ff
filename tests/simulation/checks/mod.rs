//! The guarantees. Each check sees only what crosses a machine's border, and panics at the first breach.

mod calls;
mod history;
mod leases;
mod watches;

pub use calls::{Calls, tagged};
pub use history::History;
pub use leases::Leases;
pub use watches::Watches;

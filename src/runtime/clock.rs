//! The one clock. It is monotonic and runs through suspend, or a lease could outlive a closed laptop lid.

use crate::state::Time;
use rustix::time::{ClockId, clock_gettime};

#[cfg(any(target_os = "linux", target_os = "android"))]
const CLOCK: ClockId = ClockId::Boottime;
/// On macOS, this is the one that runs through suspend.
#[cfg(not(any(target_os = "linux", target_os = "android")))]
const CLOCK: ClockId = ClockId::Monotonic;

/// All processes on a machine read the same value.
pub fn now() -> Time {
    let now = clock_gettime(CLOCK);
    Time(now.tv_sec as u64 * 1_000_000 + now.tv_nsec as u64 / 1000)
}

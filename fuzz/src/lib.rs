//! The fuzz targets. Each `run` panics if the input shows a bug.

mod dice;
pub mod frames;
mod maker;
pub mod messages;
pub mod node;
pub mod recovery;
mod shapes;

#[global_allocator]
static HEAP: peak_alloc::PeakAlloc = peak_alloc::PeakAlloc;

/// What decoding so many bytes may allocate. The reader lets lists take 32 times their input, and a vector that grows
/// holds three times its contents for a moment.
fn decoding_limit(bytes: usize) -> usize {
    100 * bytes + (32 << 10)
}

/// Fails if `work` ever holds more than `limit` bytes. Calls must not be nested.
fn within_memory<T>(limit: usize, work: impl FnOnce() -> T) -> T {
    HEAP.reset_peak_usage();
    let before = HEAP.current_usage();
    let result = work();
    let used = HEAP.peak_usage().saturating_sub(before);
    assert!(used <= limit, "{used} bytes were allocated, and the limit is {limit}");
    result
}

//! The memory allocator.

use std::ffi::c_long;
use std::time::Duration;

use libmimalloc_sys::{mi_collect, mi_option_get, mi_option_set, mi_option_t};

const COLLECTION_INTERVAL: Duration = Duration::from_secs(1);
/// One stalled upload makes the server busy, yet allocates nothing.
const TURNS_PER_BUSY_COLLECTION: u32 = 10;
/// `mi_option_purge_delay`, which the bindings do not name.
const PURGE_DELAY: mi_option_t = 15;
/// With mimalloc's own second, a busy server spends a tenth of its time on 1 MB uploads in
/// getting the same pages back.
const PURGE_DELAY_MILLIS: c_long = 10_000;

// It frees across threads without a lock, which every message between actors does.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// mimalloc returns memory to the system only in the course of further allocation, so a quiet
/// server would keep whatever loading the model, opening the database or a burst had needed.
pub fn return_unused_memory_when_idle(
    is_busy: impl Fn() -> bool + Send + 'static,
) -> std::io::Result<()> {
    // SAFETY: both only read or write a number, which other threads may see early or late.
    unsafe {
        debug_assert_eq!(mi_option_get(PURGE_DELAY), 1000, "mimalloc has renumbered its options");
        mi_option_set(PURGE_DELAY, PURGE_DELAY_MILLIS);
    }
    let collect = move || {
        // The allocator ignores a thread until it has allocated.
        drop(std::hint::black_box(Box::new(0_u8)));
        for turn in (0..TURNS_PER_BUSY_COLLECTION).cycle() {
            std::thread::sleep(COLLECTION_INTERVAL);
            if turn == 0 || !is_busy() {
                // SAFETY: any thread may call it at any time; it touches only memory that is free.
                unsafe { mi_collect(true) };
            }
        }
    };
    std::thread::Builder::new().name("collector".to_owned()).spawn(collect).map(drop)
}

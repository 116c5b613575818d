//! The memory allocator.

use std::time::Duration;

use libmimalloc_sys::mi_collect;

const COLLECTION_INTERVAL: Duration = Duration::from_secs(1);
/// One stalled upload makes the server busy, yet allocates nothing.
const TURNS_PER_BUSY_COLLECTION: u32 = 10;

// It frees across threads without a lock, which every message between actors does.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// mimalloc returns memory to the system only in the course of further allocation, so a quiet
/// server would keep whatever loading the model, opening the database or a burst had needed.
pub fn return_unused_memory_when_idle(
    is_busy: impl Fn() -> bool + Send + 'static,
) -> std::io::Result<()> {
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

//! One budget for the memory of the server, clamd, the decoders and their helpers.
//!
//! ```text
//! | server | clamd's signatures | kept for small work | large work, and a second clamd |
//! ```
//!
//! Nothing here waits. Work that is refused gives back what it has and queues again, knowing what
//! it needs, so no two scans can each hold what the other lacks.

mod budget;
mod ledger;
mod system;

pub use budget::{MemoryBudget, Reservation, Share, Shortage};
pub use ledger::SMALL_WORK_BYTES;
pub use system::{family_bytes, is_in_memory, machine_bytes, process_bytes};

pub const MIB: u64 = 1 << 20;

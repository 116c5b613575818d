//! Cordon's own clamd in the memory budget: what a load takes, and what it holds from then on.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use cordon_memory::{MIB, MemoryBudget, family_bytes, process_bytes};

use super::pool::{Clamd, Pool};
use super::signatures::SignatureFile;
use crate::{Diagnosis, background};

const EMPTY_CLAMD_BYTES: u64 = 24 * MIB;
/// Memory for each byte of signature text.
const LOADED_BYTES_PER_BYTE: f64 = 4.5;
/// A `.cvd` file is compressed about this much.
const CVD_EXPANSION: f64 = 2.8;
/// What clamd takes for a 50-megapixel photo.
const ORDINARY_WORK_BYTES: u64 = 480 * MIB;
const LOOK_INTERVAL: Duration = Duration::from_millis(50);
/// A clamd this little above its estimates is not to blame when memory runs out.
const BLAMELESS_BYTES: u64 = 64 * MIB;

/// What a clamd with these signatures should hold, going by the files' sizes.
pub(super) fn estimate_bytes(files: &[SignatureFile]) -> u64 {
    let text_bytes = |file: &SignatureFile| {
        let is_packed =
            file.path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("cvd"));
        file.bytes() as f64 * if is_packed { CVD_EXPANSION } else { 1.0 }
    };
    EMPTY_CLAMD_BYTES + (files.iter().map(text_bytes).sum::<f64>() * LOADED_BYTES_PER_BYTE) as u64
}

/// Whether a budget suits a clamd that holds `clamd_bytes`.
pub(super) fn check_budget(memory: &MemoryBudget, clamd_bytes: u64) -> Diagnosis {
    let (subject, total) = ("memory", memory.total_bytes());
    let ample = MemoryBudget::total_needed(clamd_bytes, clamd_bytes.max(ORDINARY_WORK_BYTES));
    let fix = format!("give Cordon {} MiB or more (limits.memory_bytes)", ample.div_ceil(MIB));
    let sizes =
        format!("the budget is {} MiB, and clamd holds about {}", total / MIB, clamd_bytes / MIB);
    let lacks = |work_bytes: u64| total < MemoryBudget::total_needed(clamd_bytes, work_bytes);
    if lacks(0) {
        Diagnosis::fault(
            subject,
            format!(
                "{sizes}: Cordon cannot stay within it, and scans wait during each signature update"
            ),
            fix,
        )
    } else if lacks(clamd_bytes) {
        Diagnosis::warning(
            subject,
            format!(
                "{sizes}: there is no room for two, so scans wait during each signature update"
            ),
            fix,
        )
    } else if lacks(ORDINARY_WORK_BYTES) {
        Diagnosis::warning(subject, format!("{sizes}: large photos will get limit_exceeded"), fix)
    } else {
        Diagnosis::ok(subject, format!("{sizes}; a second fits beside it during updates"))
    }
}

/// The clamd in service.
pub(super) struct MemoryTracker {
    pub pool: Arc<Pool>,
    pub memory: Arc<MemoryBudget>,
    pub clamd: Weak<Clamd>,
    pub pid: u32,
    /// What it held when it had loaded.
    pub loaded_bytes: u64,
    /// The copy of its signatures, if that is in memory.
    pub copy_bytes: u64,
}

impl MemoryTracker {
    /// Keeps the budget told, until another clamd takes over. It ends one that breaks the budget.
    pub fn start(self) -> io::Result<()> {
        self.memory.set_clamd_memory(self.loaded_bytes + self.copy_bytes, 0);
        background::spawn("clamd-memory", move || {
            while let Some(clamd) = self.clamd.upgrade().filter(|clamd| self.pool.holds(clamd)) {
                self.sample(&clamd);
                drop(clamd);
                std::thread::sleep(LOOK_INTERVAL);
            }
        })
        .map(drop)
    }

    fn sample(&self, clamd: &Arc<Clamd>) {
        let before = clamd.expected_bytes();
        let grown = process_bytes(self.pid).saturating_sub(self.loaded_bytes);
        let clamd_excess = grown.saturating_sub(before.max(clamd.expected_bytes()));
        self.memory.set_clamd_memory(self.loaded_bytes + self.copy_bytes, clamd_excess);
        let is_to_blame = clamd_excess > BLAMELESS_BYTES && clamd.in_flight() > 0;
        if is_to_blame && family_bytes(std::process::id()) > self.memory.total_bytes() {
            self.pool.lose(clamd, "clamd outgrew the memory budget".into());
        }
    }
}

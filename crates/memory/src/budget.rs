//! The budget, and the handles by which work holds part of it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::ledger::{HolderId, Holding, Ledger};
use crate::{SMALL_WORK_BYTES, machine_bytes, process_bytes};

const SERVER_MEASURE_INTERVAL: Duration = Duration::from_millis(200);

/// What Cordon and all its children may use: `limits.memory_bytes`.
pub struct MemoryBudget(Mutex<Ledger>);

/// One piece of work's part of the budget, returned when dropped.
pub struct Reservation {
    budget: Arc<MemoryBudget>,
    id: HolderId,
}

/// What one process uses of a reservation, returned to it when dropped.
pub struct Share<'a> {
    reservation: &'a Reservation,
    bytes: u64,
}

/// Why a share cannot grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    /// Others have the memory. The work should queue for a reservation of this many bytes.
    Temporary(u64),
    /// No work can have more than this many bytes.
    Permanent(u64),
}

impl MemoryBudget {
    /// 0 stands for nine tenths of what the cgroup or the host has.
    pub fn new(setting_bytes: u64) -> Arc<Self> {
        let total = if setting_bytes == 0 { machine_bytes() / 10 * 9 } else { setting_bytes };
        Arc::new(Self(Mutex::new(Ledger { total, ..Ledger::default() })))
    }

    pub fn total_bytes(&self) -> u64 {
        self.0.lock().total
    }

    /// The most that one reservation can get.
    pub fn ceiling_bytes(&self) -> u64 {
        self.0.lock().ceiling()
    }

    /// The smallest budget that has this much for one piece of work, beside `clamd_bytes`.
    pub fn total_needed(clamd_bytes: u64, work_bytes: u64) -> u64 {
        let fixed = Ledger::default().server_reserve() + SMALL_WORK_BYTES;
        (fixed + clamd_bytes + work_bytes).div_ceil(31) * 32
    }

    /// Whether the server has outgrown its own part, and work leaves it no more.
    pub fn is_exhausted(&self) -> bool {
        let ledger = self.0.lock();
        let held: u64 = ledger.holdings.values().map(|holding| holding.bytes()).sum();
        ledger.server_measured > ledger.server_reserve() && held > ledger.room()
    }

    /// Counts the clamd in service: what it holds when idle, and what no estimate explains.
    pub fn set_clamd_memory(&self, idle_bytes: u64, excess_bytes: u64) {
        let mut ledger = self.0.lock();
        (ledger.clamd_idle, ledger.clamd_excess) = (idle_bytes, excess_bytes);
    }

    /// Counts this process by measuring it, for as long as the budget lasts.
    pub fn follow_server(self: &Arc<Self>) -> io::Result<()> {
        let budget = Arc::downgrade(self);
        let follow = move || {
            while let Some(budget) = budget.upgrade() {
                let bytes = process_bytes(std::process::id());
                budget.0.lock().server_measured = bytes;
                drop(budget);
                std::thread::sleep(SERVER_MEASURE_INTERVAL);
            }
        };
        std::thread::Builder::new().name("memory".to_owned()).spawn(follow).map(drop)
    }

    /// One that holds nothing yet.
    pub fn reservation(self: &Arc<Self>) -> Reservation {
        let mut ledger = self.0.lock();
        ledger.next_holder += 1;
        Reservation { budget: Arc::clone(self), id: ledger.next_holder }
    }
}

impl Reservation {
    /// Takes `bytes`, or the ceiling if that is less. After a refusal it keeps its place in line
    /// until it is dropped, so ask again.
    pub fn try_hold(&self, bytes: u64) -> bool {
        let mut ledger = self.budget.0.lock();
        let bytes = bytes.min(ledger.ceiling());
        let is_granted = ledger.allows(self.id, bytes, self.id);
        let holding = ledger.holdings.entry(self.id).or_default();
        (holding.prepaid, holding.claimed) = if is_granted { (bytes, 0) } else { (0, bytes) };
        is_granted
    }

    /// Keeps it out of the room for small work.
    pub fn mark_long(&self) {
        self.budget.0.lock().holdings.entry(self.id).or_default().is_long = true;
    }

    pub fn ceiling_bytes(&self) -> u64 {
        self.budget.ceiling_bytes()
    }

    /// One that uses nothing yet.
    pub fn share(&self) -> Share<'_> {
        Share { reservation: self, bytes: 0 }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.0.lock().holdings.remove(&self.id);
    }
}

impl Share<'_> {
    /// Shrinking never fails.
    pub fn resize(&mut self, bytes: u64) -> Result<(), Shortage> {
        let Reservation { budget, id } = self.reservation;
        let mut ledger = budget.0.lock();
        let holding = *ledger.holdings.entry(*id).or_default();
        let in_use = holding.in_use.saturating_sub(self.bytes).saturating_add(bytes);
        if in_use > holding.bytes() {
            if in_use > ledger.ceiling() {
                return Err(Shortage::Permanent(ledger.ceiling()));
            }
            // The claims are waiting for large work to end, so they do not hold it up.
            let behind = if holding.is_large() { 0 } else { HolderId::MAX };
            if !ledger.allows(*id, in_use, behind) {
                return Err(Shortage::Temporary(in_use));
            }
        }
        ledger.holdings.insert(*id, Holding { in_use, ..holding });
        self.bytes = bytes;
        Ok(())
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        let _never_fails = self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MIB;

    /// 1,000 MiB for large work.
    fn budget() -> Arc<MemoryBudget> {
        let budget = MemoryBudget::new(2048 * MIB);
        budget.set_clamd_memory(632 * MIB, 0);
        assert_eq!(budget.ceiling_bytes(), 1000 * MIB);
        budget
    }

    fn hold(budget: &Arc<MemoryBudget>, mebibytes: u64) -> Option<Reservation> {
        Some(budget.reservation()).filter(|reservation| reservation.try_hold(mebibytes * MIB))
    }

    #[test]
    fn large_work_leaves_room_for_small_work() {
        let budget = budget();
        let _large = hold(&budget, 1000);
        let small = [96, 96, 96].map(|size| hold(&budget, size));
        assert_eq!(small.map(|reservation| reservation.is_some()), [true, true, false]);
    }

    #[test]
    fn long_work_leaves_that_room_too_however_little_it_takes() {
        let budget = budget();
        let (_large, long) = (hold(&budget, 990), budget.reservation());
        long.mark_long();
        assert!(!long.try_hold(32 * MIB) && hold(&budget, 192).is_some());
    }

    #[test]
    fn work_that_waits_is_not_overtaken_by_later_large_work() {
        let budget = budget();
        let (running, waiting) = (hold(&budget, 400), budget.reservation());
        assert!(!waiting.try_hold(900 * MIB));
        assert!(hold(&budget, 400).is_none());
        assert!(hold(&budget, 100).is_some());
        drop(running);
        assert!(waiting.try_hold(900 * MIB));
    }

    #[test]
    fn a_share_learns_whether_to_wait_or_to_give_up() {
        let budget = budget();
        let (_other, work) = (hold(&budget, 600), budget.reservation());
        let (mut first, mut second) = (work.share(), work.share());
        assert_eq!(first.resize(300 * MIB), Ok(()));
        assert_eq!(second.resize(200 * MIB), Err(Shortage::Temporary(500 * MIB)));
        assert_eq!(second.resize(701 * MIB), Err(Shortage::Permanent(1000 * MIB)));
        drop(first);
        assert_eq!(second.resize(200 * MIB), Ok(()));
    }

    #[test]
    fn memory_that_nobody_foresaw_makes_work_go_one_piece_at_a_time() {
        let budget = budget();
        budget.set_clamd_memory(632 * MIB, 900 * MIB);
        let first = hold(&budget, 400);
        assert!(first.is_some() && hold(&budget, 400).is_none());
    }

    #[test]
    fn the_total_that_is_needed_is_just_enough() {
        let budget = MemoryBudget::new(MemoryBudget::total_needed(1300 * MIB, 1400 * MIB));
        budget.set_clamd_memory(1300 * MIB, 0);
        assert_eq!(budget.ceiling_bytes() / MIB, 1400);
    }
}

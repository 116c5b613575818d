//! Who holds how much, and the rule for granting more.

use std::collections::BTreeMap;

use crate::MIB;

/// Short work of up to this size is small. Large work always leaves this much for it: enough for
/// a phone's photo in both engines at once.
pub const SMALL_WORK_BYTES: u64 = 192 * MIB;

/// Rises with each reservation, so that it orders their claims.
pub(crate) type HolderId = u64;

/// One reservation's entry.
#[derive(Clone, Copy, Default)]
pub(crate) struct Holding {
    /// Granted before the work began.
    pub prepaid: u64,
    /// The sum of its shares.
    pub in_use: u64,
    /// What it asked for in vain. Later large work must leave this free, or it could starve.
    pub claimed: u64,
    /// It will be held for long, so it counts as large whatever its size.
    pub is_long: bool,
}

impl Holding {
    pub fn bytes(self) -> u64 {
        self.prepaid.max(self.in_use)
    }

    pub fn is_large(self) -> bool {
        self.is_long || self.bytes() > SMALL_WORK_BYTES
    }
}

#[derive(Default)]
pub(crate) struct Ledger {
    pub total: u64,
    pub server_measured: u64,
    /// What the clamd in service holds when it is idle.
    pub clamd_idle: u64,
    /// What that clamd holds beyond this and its scans' estimates.
    pub clamd_excess: u64,
    pub holdings: BTreeMap<HolderId, Holding>,
    pub next_holder: HolderId,
}

impl Ledger {
    /// For the model, the database's cache, connections and idle decoders.
    pub fn server_reserve(&self) -> u64 {
        160 * MIB + self.total / 32
    }

    /// The most that one piece of work can ever get. Passing loads do not change it.
    pub fn ceiling(&self) -> u64 {
        let fixed = self.server_reserve() + self.clamd_idle + SMALL_WORK_BYTES;
        self.total.saturating_sub(fixed).max(SMALL_WORK_BYTES)
    }

    /// What there is for all work together, just now.
    pub fn room(&self) -> u64 {
        let server = self.server_reserve().max(self.server_measured);
        self.total.saturating_sub(server + self.clamd_idle + self.clamd_excess)
    }

    /// Whether `holder` may have `bytes` in all, beside the claims of the holders before `behind`.
    pub fn allows(&self, holder: HolderId, bytes: u64, behind: HolderId) -> bool {
        let (mut small, mut large, mut claimed) = (0, 0, 0);
        for (id, other) in self.holdings.iter().filter(|(id, _)| **id != holder) {
            *if other.is_large() { &mut large } else { &mut small } += other.bytes();
            claimed += if *id < behind { other.claimed } else { 0 };
        }
        let fits = |beside: u64| beside + bytes <= self.room();
        // The last terms let work go on, one piece at a time, while the room is smaller than planned.
        if bytes <= SMALL_WORK_BYTES
            && !self.holdings.get(&holder).is_some_and(|holding| holding.is_long)
        {
            fits(small + large + claimed)
                || (small + bytes <= SMALL_WORK_BYTES && fits(small + large))
                || small == 0
        } else {
            fits(small.max(SMALL_WORK_BYTES) + large + claimed)
                || (large + claimed == 0 && small <= SMALL_WORK_BYTES)
        }
    }
}

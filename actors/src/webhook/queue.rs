//! Decides which webhook goes next, so that a slow receiver holds up only its own.
//!
//! An entry waits for its time, then for room in its lane, then for its account's turn.

use std::collections::{BTreeSet, HashMap, VecDeque};

use cordon_domain::{AccountId, FairQueue, ScanKey, Timestamp};
use cordon_store::OutboxEntry;

pub(super) const MAX_SENDING: usize = 1024;
const MAX_SENDING_PER_ACCOUNT: usize = 128;
const MAX_SENDING_PER_LANE: usize = 32;

#[derive(Clone, Copy)]
enum Stage {
    Timed(OutboxEntry),
    Queued,
    Sending { since: Timestamp },
}

#[derive(Default)]
struct Lane {
    admitted: usize,
    overflow: VecDeque<OutboxEntry>,
}

#[derive(Default)]
pub(super) struct DeliveryQueue {
    stages: HashMap<ScanKey, Stage>,
    timed: BTreeSet<OutboxEntry>,
    lanes: HashMap<u64, Lane>,
    ready: FairQueue<AccountId, OutboxEntry>,
    sending: BTreeSet<(Timestamp, OutboxEntry)>,
    sending_by_account: HashMap<AccountId, usize>,
}

impl DeliveryQueue {
    pub(super) fn len(&self) -> usize {
        self.stages.len()
    }

    pub(super) fn sending(&self) -> usize {
        self.sending.len()
    }

    pub(super) fn oldest_sending(&self) -> Option<(Timestamp, OutboxEntry)> {
        self.sending.first().copied()
    }

    pub(super) fn earliest(&self) -> Option<Timestamp> {
        self.timed.first().map(|entry| entry.due_at)
    }

    /// News of an entry that is already on its way is dropped: its turn ends by reading the store.
    pub(super) fn schedule(&mut self, entry: OutboxEntry) {
        match self.stages.get(&entry.key) {
            Some(Stage::Queued | Stage::Sending { .. }) => return,
            Some(Stage::Timed(replaced)) => _ = self.timed.remove(replaced),
            None => {}
        }
        self.stages.insert(entry.key, Stage::Timed(entry));
        self.timed.insert(entry);
    }

    /// An entry to send now. Give it back with [`Self::finish`].
    pub(super) fn next(&mut self, now: Timestamp) -> Option<OutboxEntry> {
        while self.earliest().is_some_and(|due_at| due_at <= now) {
            let entry: OutboxEntry = self.timed.pop_first()?;
            self.stages.insert(entry.key, Stage::Queued);
            let lane: &mut Lane = self.lanes.entry(entry.lane).or_default();
            if lane.admitted < MAX_SENDING_PER_LANE {
                lane.admitted += 1;
                self.ready.push(entry.key.account, entry);
            } else {
                lane.overflow.push_back(entry);
            }
        }
        // As slots run short, they go only to accounts that hold few.
        let share: usize = MAX_SENDING_PER_ACCOUNT.min(MAX_SENDING - self.sending.len());
        let may_take =
            |account| self.sending_by_account.get(&account).copied().unwrap_or(0) < share;
        let (account, entry) = self.ready.pop(may_take)?;
        *self.sending_by_account.entry(account).or_default() += 1;
        self.sending.insert((now, entry));
        self.stages.insert(entry.key, Stage::Sending { since: now });
        Some(entry)
    }

    pub(super) fn finish(&mut self, entry: OutboxEntry) {
        let Some(Stage::Sending { since }) = self.stages.remove(&entry.key) else { return };
        self.sending.remove(&(since, entry));
        if let Some(sending) = self.sending_by_account.get_mut(&entry.key.account) {
            *sending -= 1;
        }
        let Some(lane) = self.lanes.get_mut(&entry.lane) else { return };
        match lane.overflow.pop_front() {
            Some(waiting) => self.ready.push(waiting.key.account, waiting),
            None if lane.admitted > 1 => lane.admitted -= 1,
            None => drop(self.lanes.remove(&entry.lane)),
        }
    }
}

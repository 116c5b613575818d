//! Decides which webhook goes next, so that a slow receiver holds up only its own.
//!
//! An entry waits for its time, for room at its endpoint and its host, and for its account's turn.

use std::collections::{BTreeSet, HashMap, VecDeque};

use cordon_domain::{AccountId, FairQueue, NotificationKey};
use cordon_store::OutboxEntry;
use tokio::time::Instant;

/// Of all the webhooks in flight, the fraction that each of these may have.
const ACCOUNT_SHARE: usize = 8;
const HOST_SHARE: usize = 16;
const ENDPOINT_SHARE: usize = 32;

#[derive(Clone, Copy)]
enum Stage {
    Timed(Instant),
    Queued,
    Sending(Instant),
}

struct Pending {
    entry: OutboxEntry,
    stage: Stage,
    /// A later entry that came while this one was on its way.
    news: Option<OutboxEntry>,
}

/// Lets a number of entries through for each key, and keeps the rest in line.
struct KeyedLimiter {
    width: usize,
    lines: HashMap<u64, (usize, VecDeque<OutboxEntry>)>,
}

impl KeyedLimiter {
    fn new(width: usize) -> Self {
        Self { width: width.max(1), lines: HashMap::new() }
    }

    /// Gives the entry back if it may pass.
    fn enter(&mut self, key: u64, entry: OutboxEntry) -> Option<OutboxEntry> {
        let (passed, line) = self.lines.entry(key).or_default();
        if *passed == self.width {
            line.push_back(entry);
            return None;
        }
        *passed += 1;
        Some(entry)
    }

    /// The entry that passes in place of one that has finished.
    fn leave(&mut self, key: u64) -> Option<OutboxEntry> {
        let (passed, line) = self.lines.get_mut(&key)?;
        let next = line.pop_front();
        *passed -= usize::from(next.is_none());
        if *passed == 0 {
            self.lines.remove(&key);
        }
        next
    }
}

pub(super) struct DeliveryQueue {
    max_sending: usize,
    pending: HashMap<NotificationKey, Pending>,
    timed: BTreeSet<(Instant, NotificationKey)>,
    endpoints: KeyedLimiter,
    hosts: KeyedLimiter,
    ready: FairQueue<AccountId, OutboxEntry>,
    sending: BTreeSet<(Instant, NotificationKey)>,
    sending_by_account: HashMap<AccountId, usize>,
}

impl DeliveryQueue {
    pub(super) fn new(max_sending: usize) -> Self {
        let (pending, timed, ready, sending, sending_by_account) = Default::default();
        let (endpoints, hosts) = (
            KeyedLimiter::new(max_sending / ENDPOINT_SHARE),
            KeyedLimiter::new(max_sending / HOST_SHARE),
        );
        Self { max_sending, pending, timed, endpoints, hosts, ready, sending, sending_by_account }
    }

    pub(super) fn len(&self) -> usize {
        self.pending.len()
    }

    pub(super) fn oldest_sending(&self) -> Option<(Instant, NotificationKey)> {
        self.sending.first().copied()
    }

    pub(super) fn earliest(&self) -> Option<Instant> {
        self.timed.first().map(|(due, _)| *due)
    }

    /// News can come twice and out of order, so only a later turn replaces what is known.
    pub(super) fn schedule(&mut self, entry: OutboxEntry, due: Instant) {
        match self.pending.get_mut(&entry.key) {
            Some(known) if known.news.unwrap_or(known.entry).turn >= entry.turn => return,
            Some(Pending { stage: Stage::Timed(replaced), .. }) => {
                _ = self.timed.remove(&(*replaced, entry.key))
            }
            Some(known) => return known.news = Some(entry),
            None => {}
        }
        self.pending.insert(entry.key, Pending { entry, stage: Stage::Timed(due), news: None });
        self.timed.insert((due, entry.key));
    }

    /// Drops the account's entries that wait for their time. The rest end by themselves.
    pub(super) fn forget(&mut self, account: AccountId) {
        for (_, key) in self.timed.extract_if(.., |(_, key)| key.scan.account == account) {
            self.pending.remove(&key);
        }
    }

    /// An entry to send now. Give it back with [`Self::finish`].
    pub(super) fn next(&mut self, now: Instant) -> Option<OutboxEntry> {
        while self.earliest().is_some_and(|due| due <= now) {
            let pending = self.pending.get_mut(&self.timed.pop_first()?.1)?;
            pending.stage = Stage::Queued;
            let passed = self.endpoints.enter(pending.entry.endpoint, pending.entry);
            self.queue_for_host(passed);
        }
        // As slots run short, they go only to accounts that hold few.
        let share =
            self.max_sending.div_ceil(ACCOUNT_SHARE).min(self.max_sending - self.sending.len());
        let may_take =
            |account| self.sending_by_account.get(&account).copied().unwrap_or(0) < share;
        let (account, entry) = self.ready.pop(may_take)?;
        *self.sending_by_account.entry(account).or_default() += 1;
        self.sending.insert((now, entry.key));
        self.pending.get_mut(&entry.key)?.stage = Stage::Sending(now);
        Some(entry)
    }

    /// Gives any news that came meanwhile.
    pub(super) fn finish(&mut self, key: NotificationKey) -> Option<OutboxEntry> {
        let Pending { entry, stage: Stage::Sending(since), news } = self.pending.remove(&key)?
        else {
            return None;
        };
        self.sending.remove(&(since, key));
        self.sending_by_account.entry(key.scan.account).and_modify(|sending| *sending -= 1);
        if let Some(next) = self.hosts.leave(entry.host) {
            self.ready.push(next.key.scan.account, next);
        }
        let passed = self.endpoints.leave(entry.endpoint);
        self.queue_for_host(passed);
        news
    }

    fn queue_for_host(&mut self, entry: Option<OutboxEntry>) {
        if let Some(entry) = entry.and_then(|entry| self.hosts.enter(entry.host, entry)) {
            self.ready.push(entry.key.scan.account, entry);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use cordon_domain::{ScanId, ScanKey, Timestamp};

    use super::*;

    fn entry(scan: u128, account: u128, host: u64, endpoint: u64) -> OutboxEntry {
        let key = NotificationKey::completion(ScanKey {
            account: AccountId(account),
            scan: ScanId(scan),
        });
        OutboxEntry {
            key,
            turn: 0,
            due_at: Timestamp(0),
            planned_wait: Duration::ZERO,
            host,
            endpoint,
        }
    }

    /// A queue for 64 at once, and what it sends of these.
    fn sending(
        entries: impl IntoIterator<Item = OutboxEntry>,
    ) -> (DeliveryQueue, Vec<OutboxEntry>) {
        let (mut queue, now) = (DeliveryQueue::new(64), Instant::now());
        entries.into_iter().for_each(|entry| queue.schedule(entry, now));
        let sent = std::iter::from_fn(|| queue.next(now)).collect();
        (queue, sent)
    }

    #[test]
    fn a_stuck_host_under_many_paths_leaves_room_for_the_accounts_other_host() {
        let stuck = (0..100).map(|number| entry(number, 1, 1, number as u64));
        let (_, sent) = sending(stuck.chain([entry(100, 1, 2, 100)]));
        assert_eq!(sent.iter().map(|entry| entry.host).collect::<Vec<_>>(), [1, 1, 1, 1, 2]);
    }

    #[test]
    fn a_stuck_path_leaves_room_for_the_hosts_other_path() {
        let (_, sent) =
            sending((0..100).map(|number| entry(number, 1, 1, u64::from(number == 99))));
        assert_eq!(sent.iter().map(|entry| entry.endpoint).collect::<Vec<_>>(), [0, 0, 1]);
    }

    #[test]
    fn an_account_with_many_stuck_hosts_leaves_room_for_another() {
        let stuck = (0..100).map(|number| entry(number, 1, number as u64, number as u64));
        let (_, sent) = sending(stuck.chain([entry(100, 2, 100, 100)]));
        assert_eq!((sent.len(), sent[1].host), (9, 100));
    }

    #[test]
    fn every_entry_goes_once_and_leaves_nothing_behind() {
        let (mut queue, mut sent) =
            sending((0..500).map(|n| entry(n, n % 2, n as u64 % 6, n as u64 % 30)));
        for index in 0..500 {
            assert_eq!(queue.finish(sent[index].key), None);
            sent.extend(std::iter::from_fn(|| queue.next(Instant::now())));
        }
        assert_eq!(
            (sent.len(), queue.len(), queue.hosts.lines.len(), queue.endpoints.lines.len()),
            (500, 0, 0, 0)
        );
    }

    #[test]
    fn a_redelivery_during_an_attempt_is_kept_for_afterwards() {
        let (first, redelivered) =
            (entry(1, 1, 1, 1), OutboxEntry { turn: 1, ..entry(1, 1, 1, 1) });
        let (mut queue, _) = sending([first]);
        queue.schedule(redelivered, Instant::now());
        assert_eq!(queue.next(Instant::now()), None);
        assert_eq!(queue.finish(first.key), Some(redelivered));
    }

    #[test]
    fn stale_news_does_not_move_a_retry() {
        let (mut queue, later) = (DeliveryQueue::new(64), Instant::now() + Duration::from_secs(60));
        queue.schedule(OutboxEntry { turn: 1, ..entry(1, 1, 1, 1) }, later);
        queue.schedule(entry(1, 1, 1, 1), Instant::now());
        assert_eq!(queue.earliest(), Some(later));
    }
}

//! Decides which job goes next, so that short work never waits behind long work.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cordon_domain::AccountId;
use tokio::time::Instant;

/// A suspect runs this long before the next may join it.
const SUSPECTS_TURN: Duration = Duration::from_secs(10);
/// A job that has run this long is not short, whatever it looked like.
const SHORT_TIME: Duration = Duration::from_millis(1500);
/// Short jobs that take longer than this are slowing each other down.
const CROWDED_TIME: Duration = Duration::from_millis(400);
/// A job that has held memory this long gives it up for short work that lacks some.
const HOARDING_TIME: Duration = Duration::from_secs(4);
/// No job is put off its worker while others finish at least this often.
const STANDSTILL: Duration = Duration::from_secs(1);

pub(super) type JobId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lane {
    /// The engine died while it had the file.
    Suspected,
    Short,
    /// It waits for more memory than is kept for short work.
    Large,
    Long,
}

/// Where a job stands in its account's line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub(super) account: AccountId,
    pub(super) lane: Lane,
    /// No request waits for it.
    pub(super) is_backlog: bool,
    pub(super) job: JobId,
}

pub(super) struct Queue {
    workers: usize,
    saturating_jobs: usize,
    waiting: BTreeSet<Position>,
    running: BTreeMap<JobId, (Position, Instant)>,
    /// When each account was last served, counted in starts.
    served: BTreeMap<AccountId, u64>,
    starts: u64,
    last_finish: Instant,
    mean_short_time: Duration,
}

impl Queue {
    pub(super) fn new(workers: usize, saturating_jobs: usize) -> Self {
        let (waiting, running, served, starts, mean_short_time) = Default::default();
        Self {
            workers,
            saturating_jobs,
            waiting,
            running,
            served,
            starts,
            last_finish: Instant::now(),
            mean_short_time,
        }
    }

    pub(super) fn push(&mut self, place: Position) {
        self.waiting.insert(place);
    }

    /// False if it was not waiting.
    pub(super) fn remove(&mut self, place: &Position) -> bool {
        self.waiting.remove(place)
    }

    pub(super) fn len(&self) -> usize {
        self.waiting.len()
    }

    /// The jobs that may start now, the most deserving first: that of the account with the fewest
    /// running, then of the one served longest ago, then one that is awaited, then the oldest.
    pub(super) fn candidates(&self) -> Vec<Position> {
        let mut heads = Vec::new();
        let mut next = self.waiting.first();
        while let Some(head) = next {
            heads.extend(self.may_start(head).then_some(*head));
            next = self
                .waiting
                .range(Position { is_backlog: true, job: JobId::MAX, ..*head }..)
                .next();
        }
        heads.sort_by_cached_key(|head| {
            let running = self.count_running(|other, _| other.account == head.account);
            (running, self.served.get(&head.account).copied(), head.is_backlog, head.job)
        });
        heads
    }

    pub(super) fn start(&mut self, place: Position) {
        self.waiting.remove(&place);
        self.running.insert(place.job, (place, Instant::now()));
        self.starts += 1;
        self.served.insert(place.account, self.starts);
    }

    /// How long the job ran, if it did.
    pub(super) fn finish(&mut self, job: JobId) -> Option<Duration> {
        let (place, since) = self.running.remove(&job)?;
        self.last_finish = Instant::now();
        if place.lane == Lane::Short {
            self.mean_short_time = (self.mean_short_time * 7 + since.elapsed().min(SHORT_TIME)) / 8;
        }
        Some(since.elapsed())
    }

    /// When short work waits behind jobs that only looked short, the one to put off its worker:
    /// the youngest of the account that has the most. Beside an idle worker, it waits for memory.
    pub(super) fn job_to_evict(&self, has_idle_worker: bool) -> Option<JobId> {
        let counts = |lane: Lane| lane == Lane::Short || (lane == Lane::Large && !has_idle_worker);
        let is_owed = |head: &Position| head.lane <= Lane::Short && self.is_first_of_its_kind(head);
        if self.last_finish.elapsed() < STANDSTILL || !self.candidates().iter().any(is_owed) {
            return None;
        }
        let limit = if has_idle_worker { HOARDING_TIME } else { SHORT_TIME };
        let overdue = self
            .running
            .values()
            .filter(|(place, since)| counts(place.lane) && since.elapsed() >= limit);
        let share =
            |place: &Position| self.count_running(|other, _| other.account == place.account);
        overdue.max_by_key(|(place, since)| (share(place), *since)).map(|(place, _)| place.job)
    }

    pub(super) fn count_running(&self, matches: impl Fn(&Position, Duration) -> bool) -> usize {
        self.running.values().filter(|(place, since)| matches(place, since.elapsed())).count()
    }

    fn may_start(&self, head: &Position) -> bool {
        let in_lane = |younger_than: Duration| {
            self.count_running(|other, age| other.lane == head.lane && age < younger_than)
        };
        match head.lane {
            // If one file kills the engine, those that died beside it must not do so again.
            Lane::Suspected => {
                in_lane(SUSPECTS_TURN) == 0
                    && (self.is_first_of_its_kind(head)
                        || in_lane(Duration::MAX) < self.workers.div_ceil(2))
            }
            Lane::Long => {
                let kept_for_others: usize =
                    if self.is_first_of_its_kind(head) { 1 } else { self.workers.div_ceil(4) };
                in_lane(Duration::MAX) < (self.workers - kept_for_others).max(1)
            }
            // Beyond full processors, more of a backlog at once only delays a newcomer.
            Lane::Short | Lane::Large => {
                self.mean_short_time < CROWDED_TIME
                    || self.is_first_of_its_kind(head)
                    || in_lane(SHORT_TIME.max(self.mean_short_time * 4)) < self.saturating_jobs
            }
        }
    }

    /// Whether the account has no such job running, counting awaited ones apart.
    fn is_first_of_its_kind(&self, head: &Position) -> bool {
        self.count_running(|other, _| *other == Position { job: other.job, ..*head }) == 0
    }
}

//! The clamds that can take a scan, as their supervisors last published them.

use std::cell::Cell;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use cordon_domain::Fingerprint;
use parking_lot::RwLock;

use super::connection::{Address, ExchangeError};
use super::probe::SizeLimit;
use super::protocol::{self, TickTimeout, Version};
use super::temp_space::{NO_ROOM, TempSpace};
use crate::background::Signal;
use crate::signatures::{Problems, describe};
use crate::{Availability, CacheRule, EngineStatus, SignatureWarning};

/// What a clamd has loaded.
#[derive(Clone)]
pub(super) struct Identity {
    pub version: Version,
    pub fingerprint: Fingerprint,
    pub warning: Option<SignatureWarning>,
}

/// One clamd, from when it was found fit until it is lost or its signatures change.
pub(super) struct Clamd {
    pub address: Address,
    pub identity: Identity,
    pub size_limit: SizeLimit,
    /// `None` for an external clamd, whose temporary folder is out of sight.
    room: Option<Arc<TempSpace>>,
    replies: AtomicU64,
    in_flight: AtomicUsize,
    /// The estimates of the streams that it is scanning.
    expected_bytes: AtomicU64,
    lost: AtomicBool,
}

impl Clamd {
    pub fn new(
        address: Address,
        identity: Identity,
        size_limit: SizeLimit,
        room: Option<Arc<TempSpace>>,
    ) -> Arc<Self> {
        let (expected_bytes, replies, in_flight, lost) = Default::default();
        Arc::new(Self {
            address,
            identity,
            size_limit,
            room,
            replies,
            in_flight,
            expected_bytes,
            lost,
        })
    }

    pub fn is_lost(&self) -> bool {
        self.lost.load(Ordering::SeqCst)
    }

    fn short_of_room_since(&self) -> Option<Instant> {
        self.room.as_ref()?.short_since()
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.load(Ordering::SeqCst)
    }

    pub fn expected_bytes(&self) -> u64 {
        self.expected_bytes.load(Ordering::SeqCst)
    }

    pub fn expect_memory(&self, bytes: u64) -> ExpectedMemory<'_> {
        self.expected_bytes.fetch_add(bytes, Ordering::SeqCst);
        ExpectedMemory(self, bytes)
    }

    pub fn note_reply(&self) {
        self.replies.fetch_add(1, Ordering::Relaxed);
    }

    /// Runs a health check. A busy clamd may keep it waiting for as long as scans still finish.
    pub fn check<R>(
        &self,
        hang_timeout: Duration,
        still_wanted: &dyn Fn() -> bool,
        command: impl FnOnce(&Address, &dyn Fn() -> bool) -> R,
    ) -> R {
        let timeout = TickTimeout::new(hang_timeout);
        let replies_seen = Cell::new(self.replies.load(Ordering::Relaxed));
        command(&self.address, &|| {
            let replies = self.replies.load(Ordering::Relaxed);
            if replies_seen.replace(replies) != replies {
                timeout.renew();
            }
            timeout.tick() && !self.is_lost() && still_wanted()
        })
    }

    pub fn ping(
        &self,
        hang_timeout: Duration,
        still_wanted: &dyn Fn() -> bool,
    ) -> Result<(), ExchangeError> {
        match self.check(hang_timeout, still_wanted, protocol::ping) {
            Err(ExchangeError::Local(_)) => Ok(()),
            other => other,
        }
    }
}

/// Memory that a clamd is expected to use until this is dropped.
pub(super) struct ExpectedMemory<'a>(&'a Clamd, u64);

impl Drop for ExpectedMemory<'_> {
    fn drop(&mut self) {
        self.0.expected_bytes.fetch_sub(self.1, Ordering::SeqCst);
    }
}

/// A clamd, counted as having one more scan until this is dropped.
pub(super) struct Lease {
    pub clamd: Arc<Clamd>,
    since: Instant,
}

impl Lease {
    /// Whether clamd could unpack all that it has been sent so far.
    pub fn had_temp_space(&self) -> bool {
        self.clamd.room.as_ref().is_none_or(|room| room.has_lasted_since(self.since))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.clamd.in_flight.fetch_sub(1, Ordering::SeqCst);
    }
}

enum Slot {
    Starting(String),
    Ready(Arc<Clamd>),
    Down { since: Instant, reason: String },
}

struct State {
    slots: Vec<Slot>,
    /// The newest signatures in use. It outlasts an outage, but not a reload that scans wait for.
    current: Option<Identity>,
    /// What is amiss even though scans run.
    warning: Option<String>,
    problems: Problems,
    signature_folder: Option<Arc<Path>>,
}

pub(super) struct Pool {
    state: RwLock<State>,
    /// Set for external clamds.
    cache_lifetime: Option<Duration>,
    next_slot: AtomicUsize,
    pub signal: Signal,
}

impl Pool {
    pub fn new(size: usize, cache_lifetime: Option<Duration>) -> Self {
        let slots = (0..size).map(|_| Slot::Starting("clamd is starting".into())).collect();
        let state = RwLock::new(State {
            slots,
            current: None,
            warning: None,
            problems: Problems::new(),
            signature_folder: None,
        });
        Self { state, cache_lifetime, next_slot: AtomicUsize::new(0), signal: Signal::default() }
    }

    pub fn is_own(&self) -> bool {
        self.cache_lifetime.is_none()
    }

    pub fn size(&self) -> usize {
        self.state.read().slots.len()
    }

    /// The least busy clamd, taking equals in turn.
    pub fn lease(&self) -> Option<Lease> {
        let state = self.state.read();
        let first = self.next_slot.fetch_add(1, Ordering::Relaxed) % state.slots.len();
        let (before, after) = state.slots.split_at(first);
        let clamd = after
            .iter()
            .chain(before)
            .filter_map(Slot::clamd)
            .filter(|clamd| clamd.short_of_room_since().is_none())
            .min_by_key(|clamd| clamd.in_flight())?;
        // Counted under the lock, so that a clamd taken out of its slot gains no scan.
        clamd.in_flight.fetch_add(1, Ordering::SeqCst);
        Some(Lease { clamd: clamd.clone(), since: Instant::now() })
    }

    pub fn holds(&self, clamd: &Arc<Clamd>) -> bool {
        self.state.read().slots.iter().filter_map(Slot::clamd).any(|held| Arc::ptr_eq(held, clamd))
    }

    pub fn set_ready(&self, slot: usize, clamd: Arc<Clamd>) {
        self.state.write().set(slot, Slot::Ready(clamd));
    }

    pub fn set_starting(&self, slot: usize, reason: &str) {
        self.state.write().set(slot, Slot::Starting(reason.into()));
    }

    /// Holds back new scans and the cache, until the new signatures are loaded.
    pub fn begin_reload(&self, slot: usize) {
        let mut state = self.state.write();
        state.set(slot, Slot::Starting("clamd is loading its signatures".into()));
        state.current = None;
    }

    /// An outage that is already under way keeps its start.
    pub fn set_down(&self, slot: usize, since: Instant, reason: String) {
        let mut state = self.state.write();
        let (since, is_news) = match state.slots.get(slot) {
            Some(Slot::Down { since, reason: known }) => (*since, *known != reason),
            _ => (since, true),
        };
        if is_news && !self.signal.is_stopped() {
            tracing::error!("{reason}");
        }
        state.set(slot, Slot::Down { since, reason });
    }

    pub fn set_warning(&self, warning: Option<String>) {
        self.state.write().warning = warning;
    }

    pub fn set_problems(&self, problems: Problems) {
        let mut state = self.state.write();
        for (name, cause) in
            problems.iter().filter(|(name, cause)| state.problems.get(*name) != Some(cause))
        {
            tracing::error!("{} does not load: {}", name.escape_debug(), cause.escape_debug());
        }
        state.problems = problems;
    }

    pub fn set_signature_folder(&self, folder: &Path) {
        self.state.write().signature_folder = Some(folder.into());
    }

    /// Takes a clamd out of use, aborts the scans on it, and wakes its supervisor.
    pub fn lose(&self, clamd: &Arc<Clamd>, reason: String) {
        let mut state = self.state.write();
        let holds_it = |slot: &Slot| slot.clamd().is_some_and(|held| Arc::ptr_eq(held, clamd));
        if let Some(slot) = state.slots.iter().position(holds_it) {
            tracing::warn!("{reason}");
            let next = match self.is_own() {
                true => Slot::Starting(format!("{reason}; it is being restarted")),
                false => Slot::Down { since: Instant::now(), reason },
            };
            state.set(slot, next);
        }
        clamd.lost.store(true, Ordering::SeqCst);
        drop(state);
        self.signal.wake();
    }

    pub fn availability(&self) -> Availability {
        self.state.read().availability()
    }

    pub fn cache_rule(&self) -> Option<CacheRule> {
        let fingerprint = self.state.read().current.as_ref()?.fingerprint;
        Some(CacheRule { fingerprint, max_age: self.cache_lifetime })
    }

    pub fn status(&self) -> EngineStatus {
        let state = self.state.read();
        let reasons: Vec<String> = state
            .slots
            .iter()
            .filter_map(Slot::reason)
            .chain(state.warning.clone())
            .chain(describe(&state.problems))
            .collect();
        let current = state.current.as_ref();
        EngineStatus {
            availability: state.availability(),
            signature_folder: state.signature_folder.clone(),
            rejected_files: state.problems.len(),
            reason: (!reasons.is_empty()).then(|| reasons.join(". ")),
            version: current.map(|identity| identity.version.text.clone()),
            signatures_built_at: current.and_then(|identity| identity.version.built_at),
            warning: (state.slots.iter().filter_map(Slot::clamd).map(|clamd| &clamd.identity))
                .chain(current)
                .find_map(|identity| identity.warning),
        }
    }
}

impl Slot {
    fn clamd(&self) -> Option<&Arc<Clamd>> {
        match self {
            Self::Ready(clamd) => Some(clamd),
            _ => None,
        }
    }

    fn reason(&self) -> Option<String> {
        match self {
            Self::Ready(clamd) if clamd.short_of_room_since().is_some() => Some(NO_ROOM.into()),
            Self::Ready(clamd) => {
                let problem = clamd.size_limit.warning()?;
                Some(format!("clamd at {}: {problem}; make the two equal", clamd.address))
            }
            Self::Starting(reason) | Self::Down { reason, .. } => Some(reason.clone()),
        }
    }
}

impl State {
    fn set(&mut self, slot: usize, next: Slot) {
        if let Some(slot) = self.slots.get_mut(slot) {
            *slot = next;
        }
        let ready = self.slots.iter().filter_map(Slot::clamd);
        if let Some(newest) = ready.max_by_key(|clamd| clamd.identity.version.daily) {
            self.current = Some(newest.identity.clone());
        }
    }

    fn availability(&self) -> Availability {
        let mut shortest_outage = Duration::MAX;
        let mut is_starting = false;
        for slot in &self.slots {
            match slot {
                Slot::Ready(clamd) => match clamd.short_of_room_since() {
                    Some(since) => shortest_outage = shortest_outage.min(since.elapsed()),
                    None => return Availability::Ready,
                },
                Slot::Starting(_) => is_starting = true,
                Slot::Down { since, .. } => shortest_outage = shortest_outage.min(since.elapsed()),
            }
        }
        if is_starting { Availability::Starting } else { Availability::Down(shortest_outage) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::virus::connection::TICK;

    #[test]
    fn a_health_check_waits_for_as_long_as_scans_finish() {
        let version = Version { text: String::new(), daily: None, built_at: None };
        let identity = Identity { version, fingerprint: Fingerprint(0), warning: None };
        let clamd = Clamd::new(Address::Tcp(String::new()), identity, SizeLimit::OWN, None);
        // A scan finishes in every eighth of the first 100 ticks. The last does so in tick 96.
        let last_tick = clamd.check(10 * TICK, &|| true, |_, keep_waiting| {
            (0..1000).find(|tick| {
                if *tick < 100 && tick % 8 == 0 {
                    clamd.note_reply();
                }
                !keep_waiting()
            })
        });
        assert_eq!(last_tick, Some(96 + 10));
    }
}

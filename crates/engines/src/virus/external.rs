//! Watches one clamd that someone else runs.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::connection::{Address, ExchangeError};
use super::pool::{Clamd, Identity, Pool};
use super::probe::{self, ProbeFailure, SizeLimit};
use super::protocol::{self, TickTimeout, Version};
use crate::SignatureWarning;
use crate::fingerprint::fingerprint;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Each probe leaves lines in that clamd's log, so an unfit one is asked less often.
const UNFIT_INTERVAL: Duration = Duration::from_secs(5);
/// Catches a restart with other settings that fell between two health checks.
const PROBE_INTERVAL: Duration = Duration::from_secs(300);

pub(super) struct Watcher {
    pub pool: Arc<Pool>,
    pub slot: usize,
    pub address: Address,
    pub hang_timeout: Duration,
    /// Everything on Cordon's side that shapes a result.
    pub policy: String,
}

pub(super) struct ProbeResult {
    pub version: Version,
    pub size_limit: SizeLimit,
}

pub(super) fn examine(
    address: &Address,
    keep_waiting: &dyn Fn() -> bool,
) -> Result<ProbeResult, ProbeFailure> {
    protocol::ping(address, keep_waiting)?;
    probe::require_alerts(address, keep_waiting)?;
    Ok(ProbeResult {
        size_limit: SizeLimit::of(address, keep_waiting)?,
        version: protocol::version(address, keep_waiting)?,
    })
}

impl Watcher {
    pub fn run(self) {
        // The incarnations of this clamd that may still have scans, the one in use last.
        let mut admitted = Vec::new();
        while !self.pool.signal.is_stopped() {
            let (began, socket) = (Instant::now(), self.socket_identity());
            let outcome = self.admit(admitted.last()).and_then(|clamd| {
                self.pool.set_ready(self.slot, clamd.clone());
                admitted.retain(|earlier| earlier.in_flight() > 0);
                admitted.push(clamd.clone());
                Ok(self.watch(&clamd, socket)?)
            });
            if let Err(unfit) = outcome {
                let reason = format!("clamd at {}: {unfit}", self.address);
                let since = if admitted.is_empty() { began } else { Instant::now() };
                self.pool.set_down(self.slot, since, reason.clone());
                for clamd in admitted.drain(..) {
                    self.pool.lose(&clamd, reason.clone());
                }
                self.pool.signal.pause(if matches!(unfit, ProbeFailure::Exchange(_)) {
                    CHECK_INTERVAL
                } else {
                    UNFIT_INTERVAL
                });
            }
        }
    }

    fn admit(&self, in_use: Option<&Arc<Clamd>>) -> Result<Arc<Clamd>, ProbeFailure> {
        let is_running = || !self.pool.signal.is_stopped();
        let found = match in_use {
            Some(clamd) => clamd.check(self.hang_timeout, &is_running, examine)?,
            None => {
                let timeout = TickTimeout::new(self.hang_timeout);
                let found = examine(&self.address, &|| timeout.tick() && is_running())?;
                tracing::info!(address = %self.address, version = found.version.text, "clamd is ready");
                if found.version.lacks_official() {
                    tracing::warn!(
                        "clamd at {}: {}",
                        self.address,
                        SignatureWarning::NoOfficialSignatures.message()
                    );
                }
                if let Some(problem) = found.size_limit.warning() {
                    tracing::warn!("clamd at {}: {problem}", self.address);
                }
                found
            }
        };
        let identity = Identity {
            fingerprint: fingerprint(&[&self.policy, &found.version.text]),
            warning: found
                .version
                .lacks_official()
                .then_some(SignatureWarning::NoOfficialSignatures),
            version: found.version,
        };
        Ok(Clamd::new(self.address.clone(), identity, found.size_limit, None))
    }

    /// Returns `Ok` when the clamd is due for another examination.
    fn watch(
        &self,
        clamd: &Arc<Clamd>,
        socket: Option<(u64, i64, i64)>,
    ) -> Result<(), ExchangeError> {
        let admitted_at = Instant::now();
        let is_running = || !self.pool.signal.is_stopped();
        while self.pool.signal.pause(CHECK_INTERVAL) && admitted_at.elapsed() < PROBE_INTERVAL {
            clamd.ping(self.hang_timeout, &is_running)?;
            if clamd.is_lost() {
                return Err(ExchangeError::Dropped);
            }
            let version = match clamd.check(self.hang_timeout, &is_running, protocol::version) {
                Err(ExchangeError::Local(_)) => continue,
                version => version?,
            };
            if version != clamd.identity.version || socket != self.socket_identity() {
                break;
            }
        }
        Ok(())
    }

    /// A restart makes a new socket file.
    fn socket_identity(&self) -> Option<(u64, i64, i64)> {
        let Address::Unix(path) = &self.address else { return None };
        path.metadata().ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
    }
}

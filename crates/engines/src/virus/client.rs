//! Scanning streams on one of the pool's clamds, and working out whose fault a missing reply is.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use cordon_domain::{Evidence, Location};
use cordon_media::{Caller, WalkLimits};
use cordon_memory::{MIB, SMALL_WORK_BYTES, Share, Shortage};

use super::alerts::Alert;
use super::connection::ExchangeError;
use super::pool::{Clamd, Pool};
use super::protocol::{self, Reply};
use crate::{Availability, EngineError, Facts};

/// The memory that clamd takes for any scan.
const BASE_COST_BYTES: u64 = 8 * MIB;
/// How long one stream may take: clamd's MaxScanTime, and time to send a large file.
const REPLY_TIMEOUT: Duration = Duration::from_secs(600 + 120);

pub(super) struct Client {
    pub pool: Arc<Pool>,
    pub limits: WalkLimits,
    pub hang_timeout: Duration,
    /// Whether what Cordon's own clamd receives and unpacks takes memory.
    pub is_temp_dir_in_memory: bool,
}

impl Client {
    /// Runs `scan` on one clamd, so that one set of signatures judges every part of a file.
    pub fn with_clamd(
        &self,
        caller: Caller<'_>,
        mut scan: impl FnMut(&mut Session<'_>) -> Result<Evidence, EngineError>,
    ) -> Result<Facts, EngineError> {
        // A clamd that refuses the connection has not seen the file, so another may.
        for _ in 0..=self.pool.size() {
            let Some(lease) = self.pool.lease() else { break };
            let (clamd, share) = (&lease.clamd, caller.memory.share());
            let evidence =
                match scan(&mut Session { client: self, clamd, caller, share, share_bytes: 0 }) {
                    Err(EngineError::Unavailable(_)) => continue,
                    Ok(Evidence::Virus(None)) | Err(EngineError::Failed(_))
                        if !lease.had_temp_space() =>
                    {
                        Err(EngineError::OutOfTempSpace)
                    }
                    scanned => scanned,
                }?;
            let current = self.pool.cache_rule().map(|rule| rule.fingerprint);
            let fingerprint = current.filter(|current| *current == clamd.identity.fingerprint);
            return Ok(Facts {
                hashes: Vec::new(),
                evidence,
                version: clamd.identity.version.text.clone(),
                fingerprint,
            });
        }
        Err(self.outage())
    }

    /// The error for a file that no clamd takes.
    pub fn outage(&self) -> EngineError {
        let reason = self.pool.status().reason.unwrap_or_else(|| "clamd keeps going away".into());
        match self.pool.availability() {
            Availability::Ready => EngineError::Interrupted(reason),
            _ => EngineError::Unavailable(reason),
        }
    }
}

/// One file's use of one clamd.
pub(super) struct Session<'a> {
    client: &'a Client,
    clamd: &'a Arc<Clamd>,
    caller: Caller<'a>,
    /// clamd's part of the caller's memory.
    share: Share<'a>,
    share_bytes: u64,
}

impl Session<'_> {
    /// The size of the largest file that this clamd reads in full.
    pub fn max_bytes(&self) -> u64 {
        self.clamd.size_limit.bytes
    }

    /// The memory that a temporary file of clamd's takes.
    pub fn temp_file_cost(&self, bytes: u64) -> u64 {
        if self.client.is_temp_dir_in_memory { bytes } else { 0 }
    }

    /// Sets memory aside for the next stream. An external clamd has its own.
    pub fn reserve(&mut self, bytes: u64) -> Result<(), EngineError> {
        self.share_bytes =
            if self.client.pool.is_own() { bytes.saturating_add(BASE_COST_BYTES) } else { 0 };
        self.share.resize(self.share_bytes).map_err(|shortage| match shortage {
            Shortage::Temporary(bytes) => EngineError::NeedsMemory(bytes),
            Shortage::Permanent(most) => {
                let (place, needed, most) = (Location::default(), self.share_bytes / MIB, most / MIB);
                EngineError::TooLarge(format!(
                    "{place}: ClamAV needs about {needed} MiB, and one file may have {most} (memory_bytes)"
                ))
            }
        })
    }

    /// Sends one stream. `None` is clamd's OK.
    pub fn scan(&self, content: &mut dyn Read) -> Result<Option<Alert>, EngineError> {
        let Client { pool, hang_timeout, .. } = self.client;
        let started = Instant::now();
        // clamd keeps scanning after a disconnect, so a large reservation stays until it replies.
        let is_cancelled =
            || self.caller.cancel.load(Ordering::Relaxed) && self.share_bytes <= SMALL_WORK_BYTES;
        let is_wanted = || !is_cancelled() && !pool.signal.is_stopped();
        let _expected_memory = self.clamd.expect_memory(self.share_bytes);
        let keep_waiting =
            || is_wanted() && !self.clamd.is_lost() && started.elapsed() < REPLY_TIMEOUT;
        let fault = match protocol::scan_reader(&self.clamd.address, content, &keep_waiting) {
            Ok(reply) => {
                self.clamd.note_reply();
                return match reply {
                    Reply::Clean => Ok(None),
                    Reply::Alert(alert) => Ok(Some(alert)),
                    Reply::Other(text) => {
                        Err(EngineError::Failed(format!("clamd answered \"{text}\"")))
                    }
                };
            }
            Err(fault) => fault,
        };
        let lose = |fault: &ExchangeError| {
            pool.lose(self.clamd, format!("clamd at {}: {fault}", self.clamd.address))
        };
        // Unlike the pool's reasons, this reaches the uploader, so it names no address.
        let message = format!("clamd: {fault}");
        let is_alive = matches!(fault, ExchangeError::Dropped)
            && self.clamd.ping(*hang_timeout, &is_wanted).is_ok();
        Err(match fault {
            _ if self.caller.cancel.load(Ordering::Relaxed) => EngineError::Cancelled,
            _ if pool.signal.is_stopped() => {
                EngineError::Interrupted("the engine is shutting down".into())
            }
            ExchangeError::Input(cause) => EngineError::input_lost(cause),
            ExchangeError::Local(_) => EngineError::Interrupted(message),
            ExchangeError::Refused(_) => {
                lose(&fault);
                EngineError::Unavailable(message)
            }
            ExchangeError::Dropped if is_alive => EngineError::Failed(message),
            ExchangeError::Dropped => {
                lose(&fault);
                EngineError::Died(message)
            }
            ExchangeError::GaveUp if self.clamd.is_lost() => EngineError::Died(message),
            ExchangeError::GaveUp => {
                // A thread that ignores clamd's own time limit is stuck for good.
                if pool.is_own() {
                    lose(&fault);
                    return Err(EngineError::Died(message));
                }
                EngineError::Timeout(format!(
                    "clamd gave no verdict within {} s",
                    REPLY_TIMEOUT.as_secs()
                ))
            }
        })
    }
}

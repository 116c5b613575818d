//! One file's scan: clamd first, then whatever clamd cannot see into.

use std::io::Read;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use cordon_domain::{EngineResult, Evidence, Gap, GapReason, Threat, add_gap};
use cordon_media::{Decoders, Divisible, FileType, Part, Place, Scope};

use super::connection::{Address, Fault};
use super::pool::{Clamd, Lease, Pool};
use super::protocol::{self, Reply};
use super::session::Question;
use crate::{EngineError, Input, decoding};

#[derive(Clone)]
pub(super) struct Scanner {
    pub pool: Arc<Pool>,
    pub decoders: Arc<Decoders>,
    pub hang_timeout: Duration,
    /// For one stream. clamd's own time limit comes first, and gives a gap.
    pub reply_timeout: Duration,
}

/// A file that a clamd has been sent already.
pub(super) struct Begun {
    pub lease: Lease,
    pub question: Question,
    pub file_type: FileType,
}

impl Scanner {
    pub fn scan(
        &self,
        input: Input<'_>,
        mut begun: Option<Begun>,
        cancel: &AtomicBool,
    ) -> Result<EngineResult, EngineError> {
        if cancel.load(Ordering::Relaxed) {
            return Err(EngineError::Cancelled);
        }
        let mut interruption = None;
        // Bounded, since a file that crashes one clamd may crash each that comes back.
        for _ in 0..=self.pool.size() {
            let (lease, sent) =
                begun.take().map(|it| (it.lease, (it.question, it.file_type))).unzip();
            let Some(lease) = lease.or_else(|| self.pool.lease()) else { break };
            let attempt = Attempt {
                scanner: self,
                clamd: &lease.clamd,
                cancel,
                threat: None,
                gaps: Vec::new(),
                overflows: Vec::new(),
            };
            match attempt.run(input, sent) {
                Err(EngineError::Unavailable(_)) => {}
                Err(error @ EngineError::Interrupted(_)) if lease.clamd.is_lost() => {
                    interruption = Some(error)
                }
                Ok(result) if result.found_something() => return Ok(result),
                Ok(_) | Err(EngineError::Failed(_)) if !lease.has_had_room() => {
                    return Err(EngineError::OutOfRoom);
                }
                finished => return finished,
            }
        }
        let reason =
            || self.pool.status().reason.unwrap_or_else(|| "clamd keeps going away".into());
        Err(interruption.unwrap_or_else(|| match self.pool.availability() {
            crate::Availability::Ready => EngineError::Interrupted(reason()),
            _ => EngineError::Unavailable(reason()),
        }))
    }

    pub fn result(&self, clamd: &Clamd, threat: Option<Threat>, gaps: Vec<Gap>) -> EngineResult {
        let current = self.pool.cache_rule().map(|rule| rule.fingerprint);
        EngineResult {
            evidence: Evidence::Virus(threat),
            gaps,
            version: clamd.identity.version.text.clone(),
            fingerprint: current.filter(|current| *current == clamd.identity.fingerprint),
        }
    }
}

/// A scan on one clamd, so that one set of signatures judges every part.
struct Attempt<'a> {
    scanner: &'a Scanner,
    clamd: &'a Arc<Clamd>,
    cancel: &'a AtomicBool,
    threat: Option<Threat>,
    gaps: Vec<Gap>,
    /// Alerts on archives that were too much for one scan. They are gaps unless every member then
    /// gets a scan of its own.
    overflows: Vec<Gap>,
}

impl Attempt<'_> {
    fn run(
        mut self,
        input: Input<'_>,
        sent: Option<(Question, FileType)>,
    ) -> Result<EngineResult, EngineError> {
        let (question, file_type) = sent.unzip();
        let file_type: Option<FileType> = match (file_type, input) {
            // Just before sending, so that it is fetched into the processor's cache only once.
            (None, Input::Bytes(_)) => Some(decoding::file_type(input)?),
            (known, _) => known,
        };
        let reply = self.ask(|address, keep_waiting| match question {
            Some(mut question) => {
                let reply = Reply::parse(question.await_reply(keep_waiting)?);
                self.clamd.sessions.put_back(question);
                reply
            }
            None => protocol::scan(address, input, keep_waiting),
        })?;
        if let Reply::Infected(_) | Reply::Other(_) = reply {
            self.record(reply, &Place::default())?;
        } else {
            let file_type: FileType = file_type.map_or_else(|| decoding::file_type(input), Ok)?;
            self.look_inside(input, file_type, reply)?;
        }
        Ok(self.scanner.result(self.clamd, self.threat, self.gaps))
    }

    /// `reply` is what clamd said of the whole file.
    fn look_inside(
        &mut self,
        input: Input<'_>,
        file_type: FileType,
        reply: Reply,
    ) -> Result<(), EngineError> {
        if reply != Reply::Clean {
            let (place, divisible) = (Place::default(), file_type.divisible());
            self.record_part(reply, &Part { place, bytes: decoding::size(input)?, divisible })?;
        }
        if !file_type.may_hide_from_clamav() {
            return Ok(());
        }
        let largest_left_bytes = self.scan_parts(input, Scope::Hidden)?;
        let limit = self.clamd.size_limit;
        if limit.is_silent && largest_left_bytes > limit.bytes {
            // The alert that this clamd leaves out.
            self.overflows.push(over_limit("MaxFileSize", &Place::default()));
        }
        if self.threat.is_some() || self.overflows.is_empty() {
            return Ok(());
        }
        // A bomb must not cost a second, slower round that ends in the same gap.
        if !self.gaps.iter().any(|gap| gap.reason == GapReason::LimitExceeded) {
            return self.scan_parts(input, Scope::EveryMember).map(drop);
        }
        for gap in self.overflows.drain(..) {
            add_gap(&mut self.gaps, gap);
        }
        Ok(())
    }

    /// Returns the size of the largest member that was left to clamd.
    fn scan_parts(&mut self, input: Input<'_>, scope: Scope) -> Result<u64, EngineError> {
        let (decoders, cancel) = (&self.scanner.decoders, self.cancel);
        let mut outcome = Ok(());
        let reading =
            decoders.parts(decoding::source(input), scope, cancel, &mut |part, content| {
                outcome = self.scan_part(part, content);
                if outcome.is_ok() && self.threat.is_none() {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            });
        let reading = match (outcome, reading.map_err(decoding::error)) {
            // A part broke off because the decoder was stopped, which its gap explains.
            (Err(EngineError::InputLost(_)), Ok(reading)) if !reading.gaps.is_empty() => reading,
            (Err(EngineError::InputLost(cause)), reading) => {
                return reading.and(Err(EngineError::Interrupted(cause)));
            }
            (Err(error), _) | (_, Err(error)) => return Err(error),
            (Ok(()), Ok(reading)) => reading,
        };
        for gap in reading.gaps {
            add_gap(&mut self.gaps, decoding::gap(gap));
        }
        Ok(reading.largest_left_bytes)
    }

    fn scan_part(&mut self, part: &Part, content: &mut dyn Read) -> Result<(), EngineError> {
        let reply = self
            .ask(|address, keep_waiting| protocol::scan_reader(address, content, keep_waiting))?;
        self.record_part(reply, part)
    }

    fn record_part(&mut self, reply: Reply, part: &Part) -> Result<(), EngineError> {
        match reply {
            Reply::OverLimit(option) if self.is_met_by_dividing(&option, part) => {
                add_gap(&mut self.overflows, over_limit(&option, &part.place));
                Ok(())
            }
            reply => self.record(reply, &part.place),
        }
    }

    /// Whether scanning each member covers all that clamd left out when it met this limit.
    fn is_met_by_dividing(&self, option: &str, part: &Part) -> bool {
        let is_about_contents = matches!(option, "MaxFiles" | "MaxScanSize" | "MaxFileSize");
        match part.divisible {
            Divisible::No => false,
            // clamd has still matched the archive's own bytes, unless those were too many.
            Divisible::Members => is_about_contents && part.bytes <= self.clamd.size_limit.bytes,
            Divisible::Wholly => is_about_contents || option == "StreamMaxLength",
        }
    }

    fn record(&mut self, reply: Reply, place: &Place) -> Result<(), EngineError> {
        let gap = match reply {
            Reply::Clean => return Ok(()),
            Reply::Infected(signature) => {
                self.threat =
                    Some(Threat { signature, location: decoding::location(place.clone()) });
                return Ok(());
            }
            Reply::Other(text) => {
                return Err(EngineError::Failed(format!("clamd answered \"{text}\"")));
            }
            Reply::Encrypted(kind) => Gap {
                reason: GapReason::Encrypted,
                message: format!("{place} holds encrypted content ({kind})"),
            },
            Reply::OverLimit(option) => over_limit(&option, place),
        };
        add_gap(&mut self.gaps, gap);
        Ok(())
    }

    /// Sends one stream, and works out whose fault a missing reply is.
    fn ask(
        &self,
        command: impl FnOnce(&Address, &dyn Fn() -> bool) -> Result<Reply, Fault>,
    ) -> Result<Reply, EngineError> {
        let Scanner { pool, hang_timeout, reply_timeout, .. } = self.scanner;
        let started = Instant::now();
        let is_wanted = || !self.cancel.load(Ordering::Relaxed) && !pool.signal.is_stopped();
        let keep_waiting =
            || is_wanted() && !self.clamd.is_lost() && started.elapsed() < *reply_timeout;
        let fault = match command(&self.clamd.address, &keep_waiting) {
            Ok(reply) => {
                self.clamd.note_reply();
                return Ok(reply);
            }
            Err(fault) => fault,
        };
        let lose = |fault: &Fault| {
            pool.lose(self.clamd, format!("clamd at {}: {fault}", self.clamd.address))
        };
        // Unlike the pool's reasons, this reaches the uploader, so it names no address.
        let message = format!("clamd: {fault}");
        let is_alive =
            matches!(fault, Fault::Dropped) && self.clamd.ping(*hang_timeout, &is_wanted).is_ok();
        Err(match fault {
            _ if self.cancel.load(Ordering::Relaxed) => EngineError::Cancelled,
            _ if pool.signal.is_stopped() => {
                EngineError::Interrupted("the engine is shutting down".into())
            }
            Fault::Input(cause) => decoding::input_lost(cause),
            Fault::Local(_) => EngineError::Interrupted(message),
            Fault::Refused(_) => {
                lose(&fault);
                EngineError::Unavailable(message)
            }
            Fault::Dropped if is_alive => EngineError::Failed(message),
            Fault::Dropped => {
                lose(&fault);
                EngineError::Interrupted(message)
            }
            Fault::GaveUp if self.clamd.is_lost() => EngineError::Interrupted(message),
            Fault::GaveUp => {
                // A thread that ignores clamd's own time limit is stuck for good.
                if pool.is_own() {
                    lose(&fault);
                }
                EngineError::Timeout(format!(
                    "clamd gave no verdict within {} s",
                    reply_timeout.as_secs()
                ))
            }
        })
    }
}

fn over_limit(option: &str, place: &Place) -> Gap {
    let message = format!("{place} exceeds ClamAV's {option} limit");
    Gap { reason: GapReason::LimitExceeded, message }
}

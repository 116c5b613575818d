//! One file's scan: what it will cost, then clamd, then whatever clamd cannot see into.

use std::io::Read;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use cordon_domain::{Contents, EngineResult, Evidence, Gap, GapReason, Pdq, Threat, add_gap};
use cordon_media::{
    Caller, Decoders, Divisible, FileType, Part, Picture, PictureShape, Place, Reading, Resize,
    Scope, Search,
};
use cordon_memory::{MIB, SMALL_WORK_BYTES, Share, Shortage};

use super::alerts::Alert;
use super::connection::{Address, ExchangeError};
use super::pool::{Clamd, Lease, Pool};
use super::protocol::{self, Reply};
use crate::{Availability, EngineError, Input, decoding};

/// What clamd takes for any scan.
const BASE_COST_BYTES: u64 = 8 * MIB;
/// A larger file that unpacks past the limits may be an ordinary archive.
const MAX_BOMB_BYTES: u64 = 32 * MIB;
/// The search for an infected member stops after this, since it cannot change the verdict.
const LOCATING_TIME: Duration = Duration::from_secs(20);

pub(super) struct Scanner {
    pub pool: Arc<Pool>,
    pub decoders: Arc<Decoders>,
    pub hang_timeout: Duration,
    /// For one stream. clamd's own time limit comes first, and gives a gap.
    pub reply_timeout: Duration,
    /// Whether what Cordon's own clamd receives and unpacks takes memory.
    pub is_temp_dir_in_memory: bool,
}

impl Scanner {
    pub fn scan(
        &self,
        input: Input<'_>,
        blocked: &[Pdq],
        caller: Caller<'_>,
    ) -> Result<EngineResult, EngineError> {
        if caller.cancel.load(Ordering::Relaxed) {
            return Err(EngineError::Cancelled);
        }
        // A clamd that refuses the connection has not seen the file, so another may.
        for _ in 0..=self.pool.size() {
            let Some(lease) = self.pool.lease() else { break };
            let attempt = Attempt {
                scanner: self,
                clamd: &lease.clamd,
                caller,
                share: caller.memory.share(),
                share_bytes: 0,
                threat: None,
                contents: Contents::default(),
                is_threat_in_container: false,
                gaps: Vec::new(),
                unlisted_gaps: 0,
                passwords: Vec::new(),
                overflows: Vec::new(),
            };
            match attempt.run(input, blocked) {
                Err(EngineError::Unavailable(_)) => {}
                finished => return checked_for_room(finished, &lease),
            }
        }
        let reason: String =
            self.pool.status().reason.unwrap_or_else(|| "clamd keeps going away".into());
        Err(match self.pool.availability() {
            Availability::Ready => EngineError::Interrupted(reason),
            _ => EngineError::Unavailable(reason),
        })
    }
}

fn checked_for_room(
    scanned: Result<EngineResult, EngineError>,
    lease: &Lease,
) -> Result<EngineResult, EngineError> {
    match scanned {
        Ok(result) if result.threat().is_some() => Ok(result),
        Ok(_) | Err(EngineError::Failed(_)) if !lease.has_had_room() => Err(EngineError::OutOfRoom),
        finished => finished,
    }
}

/// A scan on one clamd, so that one set of signatures judges every part.
struct Attempt<'a> {
    scanner: &'a Scanner,
    clamd: &'a Arc<Clamd>,
    caller: Caller<'a>,
    /// clamd's part of the caller's memory.
    share: Share<'a>,
    share_bytes: u64,
    threat: Option<Threat>,
    contents: Contents,
    is_threat_in_container: bool,
    gaps: Vec<Gap>,
    unlisted_gaps: u32,
    /// clamd's alerts about encryption. They name no member, so the walk's own gaps replace them.
    passwords: Vec<Gap>,
    /// Alerts that leave a container in doubt. They are gaps unless every member then gets a scan
    /// of its own.
    overflows: Vec<Gap>,
}

impl Attempt<'_> {
    fn run(mut self, input: Input<'_>, blocked: &[Pdq]) -> Result<EngineResult, EngineError> {
        let file_type: FileType = decoding::file_type(input)?;
        self.scan_file(input, file_type)?;
        if !blocked.is_empty() && self.threat.is_none() && file_type.may_hold_pictures() {
            self.match_pictures(input, blocked)?;
        }
        if !self.gaps.iter().any(|gap| gap.reason == GapReason::Encrypted) {
            std::mem::take(&mut self.passwords).into_iter().for_each(|gap| self.add_gap(gap));
        }
        if self.threat.is_some() && self.is_threat_in_container {
            self.locate_threat(input);
        }
        let (identity, current) = (&self.clamd.identity, self.scanner.pool.cache_rule());
        Ok(EngineResult {
            evidence: Evidence::Virus(self.threat),
            contents: self.contents,
            gaps: self.gaps,
            unlisted_gaps: self.unlisted_gaps,
            version: identity.version.text.clone(),
            fingerprint: current
                .map(|rule| rule.fingerprint)
                .filter(|it| *it == identity.fingerprint),
        })
    }

    /// The block list holds for a scan without the classifier too.
    fn match_pictures(&mut self, input: Input<'_>, blocked: &[Pdq]) -> Result<(), EngineError> {
        let shape = PictureShape { width: 224, height: 224, resize: Resize::Stretch };
        let mut on_picture = |picture: Picture| {
            decoding::add_if_blocked(&mut self.contents, &picture.sighting, blocked);
            ControlFlow::Continue(())
        };
        let (search, decoders) =
            (Search { hashes: true, ..(&shape).into() }, &self.scanner.decoders);
        let reading =
            decoders.pictures(decoding::source(input), search, self.caller, &mut on_picture);
        reading.map(|reading| self.add_gaps(reading)).map_err(decoding::error)
    }

    fn scan_file(&mut self, input: Input<'_>, file_type: FileType) -> Result<(), EngineError> {
        let whole = Part {
            place: Place::default(),
            bytes: decoding::size(input)?,
            divisible: file_type.divisible(),
            is_opened: file_type.may_hide_from_clamav(),
        };
        let survey: Reading = match file_type.may_be_costly_to_clamav() || file_type.may_be_active()
        {
            true => self.scan_parts(input, Scope::Survey)?,
            false => Reading::default(),
        };
        decoding::add_contents(&mut self.contents, &survey);
        if self.is_bomb(&whole, &survey) {
            return self.scan_bomb(input, survey);
        }
        let in_temp_dir = |bytes: u64| if self.scanner.is_temp_dir_in_memory { bytes } else { 0 };
        let part_cost: u64 =
            survey.clamav_cost.inner_bytes + in_temp_dir(2 * survey.largest_left_bytes);
        self.reserve(survey.clamav_cost.own_bytes + in_temp_dir(whole.bytes) + part_cost)?;
        let reply: Reply =
            self.ask(|address, keep_waiting| protocol::scan(address, input, keep_waiting))?;
        self.record(reply, &whole)?;
        if self.threat.is_some() || !file_type.may_hide_from_clamav() {
            return Ok(());
        }
        self.reserve(part_cost)?;
        // A survey that met no hidden part has read all that the next walk would.
        let reading: Reading = match survey.clamav_cost.has_hidden_parts || !survey.gaps.is_empty()
        {
            true => self.scan_parts(input, Scope::Hidden)?,
            false => survey,
        };
        let limit = self.clamd.size_limit;
        if limit.is_silent && reading.largest_left_bytes > limit.bytes {
            // The alert that this clamd leaves out.
            self.overflows.push(over_limit("MaxFileSize", &Place::default()));
        }
        self.add_gaps(reading);
        if self.threat.is_some() || self.overflows.is_empty() {
            return Ok(());
        }
        // A bomb must not cost a second, slower round that ends in the same gap.
        if !self.gaps.iter().any(|gap| gap.reason == GapReason::LimitExceeded) {
            return self
                .scan_parts(input, Scope::EveryMember)
                .map(|reading| self.add_gaps(reading));
        }
        std::mem::take(&mut self.overflows).into_iter().for_each(|gap| self.add_gap(gap));
        Ok(())
    }

    /// Whether a small file unpacks to so much that it cannot be clean. Under a small budget, clamd
    /// is left to read on.
    fn is_bomb(&self, whole: &Part, survey: &Reading) -> bool {
        let budget: u64 = self.scanner.decoders.budget().max_expanded_bytes;
        let cost = survey.clamav_cost;
        whole.bytes <= MAX_BOMB_BYTES
            && (cost.has_oversized_member || (cost.is_past_budget && budget >= 1024 * MIB))
    }

    /// clamd would unpack 2 GiB of it. An infection outranks the gap, so it still gets the parts.
    fn scan_bomb(&mut self, input: Input<'_>, survey: Reading) -> Result<(), EngineError> {
        self.reserve(survey.clamav_cost.inner_bytes)?;
        self.add_gaps(survey);
        self.scan_parts(input, Scope::Defused)?;
        // clamd has not seen the file, so it must never be left without a gap.
        if !self.gaps.iter().any(|gap| gap.reason == GapReason::LimitExceeded) {
            self.add_gap(over_limit("MaxFileSize", &Place::default()));
        }
        Ok(())
    }

    /// clamd names no member, so it gets them one by one, down to the innermost that it objects to.
    /// Whatever goes wrong here, the finding stands.
    fn locate_threat(&mut self, input: Input<'_>) {
        let deadline: Instant = Instant::now() + LOCATING_TIME;
        let (mut innermost, decoders) = (None::<Threat>, &self.scanner.decoders);
        let mut on_part = |part: &Part, content: &mut dyn Read| {
            let found: Option<&str> =
                innermost.as_ref().and_then(|it| it.location.member.as_deref());
            let is_inside: bool = part
                .place
                .member
                .as_deref()
                .unwrap_or_default()
                .starts_with(found.unwrap_or_default());
            if !is_inside || Instant::now() > deadline {
                return ControlFlow::Break(());
            }
            match self
                .ask(|address, keep_waiting| protocol::scan_reader(address, content, keep_waiting))
            {
                Ok(Reply::Alert(Alert::Malware(signature))) => {
                    innermost = Some(Threat {
                        signature,
                        location: decoding::location(part.place.clone()),
                    });
                    if part.is_opened { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
                }
                Ok(_) => ControlFlow::Continue(()),
                Err(_) => ControlFlow::Break(()),
            }
        };
        let _ =
            decoders.parts(decoding::source(input), Scope::EveryMember, self.caller, &mut on_part);
        self.threat = innermost.or(self.threat.take());
    }

    /// An external clamd has its own memory.
    fn reserve(&mut self, cost_bytes: u64) -> Result<(), EngineError> {
        self.share_bytes =
            if self.scanner.pool.is_own() { BASE_COST_BYTES + cost_bytes } else { 0 };
        match self.share.resize(self.share_bytes) {
            Ok(()) => Ok(()),
            Err(Shortage::ForNow(bytes)) => Err(EngineError::NeedsMemory(bytes)),
            Err(Shortage::ForGood(most)) => {
                let (place, needed, most) = (Place::default(), self.share_bytes / MIB, most / MIB);
                let message = format!(
                    "{place}: ClamAV needs about {needed} MiB, and one file may have {most} (memory_bytes)"
                );
                Err(EngineError::TooLarge(message))
            }
        }
    }

    fn add_gap(&mut self, gap: Gap) {
        self.unlisted_gaps += u32::from(add_gap(&mut self.gaps, gap));
    }

    fn add_gaps(&mut self, reading: Reading) {
        // A second walk meets the same ones again.
        self.unlisted_gaps = self.unlisted_gaps.max(reading.unlisted_gaps);
        reading.gaps.into_iter().for_each(|gap| self.add_gap(decoding::gap(gap)));
    }

    fn scan_parts(&mut self, input: Input<'_>, scope: Scope) -> Result<Reading, EngineError> {
        let (decoders, caller) = (&self.scanner.decoders, self.caller);
        let mut outcome = Ok(());
        let reading =
            decoders.parts(decoding::source(input), scope, caller, &mut |part, content| {
                outcome = self.scan_part(part, content);
                if outcome.is_ok() && self.threat.is_none() {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            });
        match (outcome, reading.map_err(decoding::error)) {
            // A part broke off because the decoder was stopped, which its gap explains.
            (Err(EngineError::InputLost(_)), Ok(reading)) if !reading.gaps.is_empty() => {
                Ok(reading)
            }
            (Err(EngineError::InputLost(cause)), reading) => {
                reading.and(Err(EngineError::Interrupted(cause)))
            }
            (outcome, reading) => outcome.and(reading),
        }
    }

    fn scan_part(&mut self, part: &Part, content: &mut dyn Read) -> Result<(), EngineError> {
        let reply = self
            .ask(|address, keep_waiting| protocol::scan_reader(address, content, keep_waiting))?;
        self.record(reply, part)
    }

    fn record(&mut self, reply: Reply, part: &Part) -> Result<(), EngineError> {
        let alert: Alert = match reply {
            Reply::Clean => return Ok(()),
            Reply::Other(text) => {
                return Err(EngineError::Failed(format!("clamd answered \"{text}\"")));
            }
            Reply::Alert(alert) => alert,
        };
        let (place, is_met_by_dividing) = (&part.place, self.is_met_by_dividing(&alert, part));
        let gap: Gap = match alert {
            Alert::Malware(signature) => {
                self.threat =
                    Some(Threat { signature, location: decoding::location(place.clone()) });
                self.is_threat_in_container = part.is_opened;
                return Ok(());
            }
            Alert::OverLimit(option) => over_limit(&option, place),
            Alert::Encrypted(kind) => Gap {
                reason: GapReason::Encrypted,
                message: format!("{place} holds encrypted content ({kind})"),
            },
            Alert::Malformed(name) | Alert::Remark(name) => Gap {
                reason: GapReason::Undecodable,
                message: format!("{place} may not have been read in full: ClamAV reports {name}"),
            },
        };
        match gap.reason {
            _ if is_met_by_dividing => _ = add_gap(&mut self.overflows, gap),
            GapReason::Encrypted => _ = add_gap(&mut self.passwords, gap),
            _ => self.add_gap(gap),
        }
        Ok(())
    }

    /// Whether scanning each member covers all that clamd may have left out with this alert.
    fn is_met_by_dividing(&self, alert: &Alert, part: &Part) -> bool {
        // clamd says so of many documents that open without a password. The walk tries each, and
        // hands over what they hold.
        if let Alert::Encrypted(kind) = alert {
            return part.is_opened && matches!(kind.as_str(), "PDF" | "OLE2");
        }
        let limit: &str = if let Alert::OverLimit(option) = alert { option } else { "" };
        let is_about_contents: bool = matches!(alert, Alert::Remark(_))
            || matches!(limit, "MaxFiles" | "MaxScanSize" | "MaxFileSize" | "XZ.DicSizeLimit");
        match part.divisible {
            Divisible::No => false,
            // clamd has still matched the archive's own bytes, unless those were too many.
            Divisible::Members => is_about_contents && part.bytes <= self.clamd.size_limit.bytes,
            Divisible::Wholly => is_about_contents || limit == "StreamMaxLength",
        }
    }

    /// Sends one stream, and works out whose fault a missing reply is.
    fn ask(
        &self,
        command: impl FnOnce(&Address, &dyn Fn() -> bool) -> Result<Reply, ExchangeError>,
    ) -> Result<Reply, EngineError> {
        let Scanner { pool, hang_timeout, reply_timeout, .. } = self.scanner;
        let started = Instant::now();
        // clamd goes on with an abandoned file, so a large share must stay until it has answered.
        let is_cancelled =
            || self.caller.cancel.load(Ordering::Relaxed) && self.share_bytes <= SMALL_WORK_BYTES;
        let is_wanted = || !is_cancelled() && !pool.signal.is_stopped();
        let _foreseen = self.clamd.foresee(self.share_bytes);
        let keep_waiting =
            || is_wanted() && !self.clamd.is_lost() && started.elapsed() < *reply_timeout;
        let fault = match command(&self.clamd.address, &keep_waiting) {
            Ok(reply) => {
                self.clamd.note_reply();
                return Ok(reply);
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
            ExchangeError::Input(cause) => decoding::input_lost(cause),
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

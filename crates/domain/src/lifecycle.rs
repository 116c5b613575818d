//! The scan state machine. Its driver commits the new snapshot first, then runs the effects.

use crate::{
    ArrivalDecision, EngineKind, EngineResult, Failure, FileInfo, Gap, GapReason, Obstacle,
    PerEngine, Phase, Rules, Scan, Timestamp, Track, UnreadablePolicy, Verdict,
};

/// Tries that an engine gets at one file, when it answers with an error, crashes or hangs.
pub const MAX_ENGINE_ATTEMPTS: u32 = 3;
/// Tries when a scan is cut short by something that is seldom this file's doing.
pub const MAX_INTERRUPTIONS: u32 = 10;
pub const MAX_PROCESS_RESTARTS: u32 = 20;
pub const MAX_ACTOR_CRASHES: u32 = 5;

/// Why an engine gave no result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EngineFault {
    Crashed(String),
    TimedOut(String),
    Interrupted(String),
    /// Another try cannot help: the engine is down past the grace period, or this file kills it.
    Unavailable(String),
    /// The engine read none of the file, so no policy may waive the gap.
    TooLarge(String),
}

impl EngineFault {
    pub fn message(&self) -> &str {
        let (Self::Crashed(message)
        | Self::TimedOut(message)
        | Self::Interrupted(message)
        | Self::Unavailable(message)
        | Self::TooLarge(message)) = self;
        message
    }
}

/// Why a scan's actor is being started from a stored snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resumption {
    ProcessRestarted,
    ActorCrashed,
    /// An operator's restart, or the registry's: no fault of this scan.
    Blameless,
}

/// Something that happens to a scan.
#[derive(Clone, Debug)]
pub enum Event {
    FileArrived {
        file: FileInfo,
        decision: ArrivalDecision,
        cached: PerEngine<EngineResult>,
    },
    UploadTimerFired,
    Resumed(Resumption),
    EngineStarted(EngineKind),
    EngineAnswered {
        engine: EngineKind,
        result: EngineResult,
        cached: bool,
    },
    EngineFaulted {
        engine: EngineKind,
        fault: EngineFault,
    },
    FileLost,
    /// Every try has failed, for this reason.
    FetchFailed(String),
    Forwarded(Result<(), String>),
    CopyArrived {
        file: FileInfo,
        decision: ArrivalDecision,
        cached: PerEngine<EngineResult>,
        removed: Vec<String>,
    },
    /// The sanitizer had nothing to do, or failed.
    NoCopy(Result<(), Gap>),
}

/// Something that the driver must do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    SetUploadTimer(Timestamp),
    Fetch,
    Forward,
    Sanitize,
    Run(EngineKind),
    /// Run again after a pause.
    Retry(EngineKind),
    /// Delete or hold the file, and end the actor.
    Finish,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Step {
    /// Whether the snapshot must be on disk before the effects run. Progress that a restart
    /// can safely repeat is not worth a sync.
    pub commit: bool,
    pub effects: Vec<Effect>,
}

impl Step {
    fn committed(effects: Vec<Effect>) -> Self {
        Self { commit: true, effects }
    }
}

impl Scan {
    /// Applies one event. An event that does not fit the phase changes nothing, so a finished
    /// scan never changes.
    pub fn step(&mut self, event: Event, now: Timestamp, rules: &Rules) -> Step {
        match self.phase {
            Phase::Fetching | Phase::Forwarding if let Event::Resumed(cause) = event => {
                self.resume_transfer(cause, now, rules)
            }
            Phase::AwaitingUpload | Phase::Fetching => self.step_without_file(event, now, rules),
            Phase::Forwarding => match event {
                Event::Forwarded(outcome) => self.end_forwarding(outcome, now, rules),
                _ => Step::default(),
            },
            Phase::Sanitizing => self.step_sanitizing(event, now, rules),
            Phase::Pending | Phase::Scanning => self.step_with_file(event, now, rules),
            Phase::Complete { .. } | Phase::Failed { .. } => Step::default(),
        }
    }

    fn step_without_file(&mut self, event: Event, now: Timestamp, rules: &Rules) -> Step {
        if self.upload_expires_at.is_some_and(|expiry| expiry <= now) {
            return self.fail(Failure::UploadExpired, self.upload_expires_at.unwrap_or(now));
        }
        match event {
            Event::FileArrived { mut file, decision, cached } => {
                file.name = self.file_name.take().or(file.name);
                (self.ruling, self.waived) = (decision.ruling, decision.waived.clone());
                (self.file, self.at_arrival) = (Some(file), decision);
                (self.transfers.file_url, self.transfers.file_headers) = (None, Vec::new());
                self.phase = Phase::Pending;
                for (engine, result) in cached.iter() {
                    self.close(engine, judged(result.clone(), true, now, &self.rules(rules)));
                }
                let finished = self.conclude(now, rules);
                self.deduplicated = finished.is_some();
                finished.unwrap_or_else(|| Step::committed(self.run_open_engines()))
            }
            Event::FetchFailed(cause) if self.phase == Phase::Fetching => {
                self.transfer_error = Some(cause);
                self.fail(Failure::FetchFailed, now)
            }
            Event::Resumed(_) | Event::UploadTimerFired => Step {
                commit: false,
                effects: self.upload_expires_at.map(Effect::SetUploadTimer).into_iter().collect(),
            },
            _ => Step::default(),
        }
    }

    fn step_with_file(&mut self, event: Event, now: Timestamp, rules: &Rules) -> Step {
        match event {
            Event::Resumed(cause) => self.resume(cause, now, rules),
            Event::EngineStarted(engine) => {
                self.set_running(engine, true);
                self.phase = Phase::Scanning;
                self.started_at.get_or_insert(now);
                Step::default()
            }
            Event::EngineAnswered { engine, result, cached } => {
                // An engine that goes by the file's type alone answers without starting.
                self.started_at = self.started_at.or((!cached).then_some(now));
                self.close(engine, judged(result, cached, now, &self.rules(rules)));
                self.conclude(now, rules).unwrap_or_default()
            }
            Event::EngineFaulted { engine, fault } => self.count_fault(engine, fault, now, rules),
            Event::FileLost => self.abandon(Failure::FileLost, now, rules),
            Event::FileArrived { .. }
            | Event::UploadTimerFired
            | Event::FetchFailed(_)
            | Event::CopyArrived { .. }
            | Event::NoCopy(_)
            | Event::Forwarded(_) => Step::default(),
        }
    }

    /// A GET and a PUT can both be repeated, so the transfer simply begins again.
    fn resume_transfer(&mut self, cause: Resumption, now: Timestamp, rules: &Rules) -> Step {
        let crashed = cause == Resumption::ActorCrashed;
        self.actor_crashes += u32::from(crashed);
        match (self.phase, self.actor_crashes < MAX_ACTOR_CRASHES) {
            (Phase::Fetching, true) => Step { commit: crashed, effects: vec![Effect::Fetch] },
            (Phase::Fetching, false) => self.fail(Failure::KeptCrashing, now),
            (_, true) => Step { commit: crashed, effects: vec![Effect::Forward] },
            (_, false) => self.end_forwarding(Err("the transfer kept crashing".into()), now, rules),
        }
    }

    /// A file that did not reach its storage is kept, since it may have no other copy.
    fn end_forwarding(
        &mut self,
        outcome: Result<(), String>,
        now: Timestamp,
        rules: &Rules,
    ) -> Step {
        let is_kept = outcome.is_err() && !rules.keep_unforwarded.is_zero();
        *self.published_hold() = is_kept.then(|| now + rules.keep_unforwarded);
        (self.forwarded, self.transfer_error) = (Some(outcome.is_ok()), outcome.err());
        self.complete(self.verdict_if_read(), now)
    }

    fn resume(&mut self, cause: Resumption, now: Timestamp, rules: &Rules) -> Step {
        // A scan that was only queued cannot have brought the process down.
        let open: Vec<EngineKind> = self.open_engines().collect();
        let was_running: Vec<bool> =
            open.iter().map(|engine| self.set_running(*engine, false)).collect();
        let suspected = cause == Resumption::ProcessRestarted && was_running.contains(&true);
        let crashed = cause == Resumption::ActorCrashed;
        self.process_restarts += u32::from(suspected);
        self.actor_crashes += u32::from(crashed);
        if self.actor_crashes >= MAX_ACTOR_CRASHES {
            return self.abandon(Failure::KeptCrashing, now, rules);
        }
        if self.process_restarts > MAX_PROCESS_RESTARTS {
            let message = format!(
                "The server stopped {} times while it was scanning this file",
                self.process_restarts
            );
            self.give_up(&message, now);
        }
        self.phase = Phase::Pending;
        self.conclude(now, rules).unwrap_or_else(|| Step {
            commit: suspected || crashed,
            effects: self.run_open_engines(),
        })
    }

    /// Ends a scan that cannot go on. A virus that has been found is still its verdict.
    fn abandon(&mut self, failure: Failure, now: Timestamp, rules: &Rules) -> Step {
        if !self.has_virus() {
            return self.fail(failure, now);
        }
        self.give_up(failure.message(), now);
        self.conclude(now, rules).unwrap_or_default()
    }

    /// Closes the track of each engine that has yet to answer.
    fn give_up(&mut self, cause: &str, now: Timestamp) {
        for engine in Vec::from_iter(self.open_engines()) {
            let gap = Gap { reason: GapReason::EngineUnavailable, message: cause.to_owned() };
            self.close(engine, Track::GaveUp { gap, at: now });
        }
    }

    fn count_fault(
        &mut self,
        engine: EngineKind,
        fault: EngineFault,
        now: Timestamp,
        rules: &Rules,
    ) -> Step {
        self.set_running(engine, false);
        let Some(Track::Open { failures, interruptions, .. }) = self.tracks.get_mut(engine) else {
            return Step::default();
        };
        let spend = |spent: &mut u32, limit: u32| {
            *spent += 1;
            *spent < limit
        };
        let (may_retry, reason) = match fault {
            EngineFault::Crashed(_) => {
                (spend(failures, MAX_ENGINE_ATTEMPTS), GapReason::EngineUnavailable)
            }
            EngineFault::TimedOut(_) => (spend(failures, MAX_ENGINE_ATTEMPTS), GapReason::Timeout),
            EngineFault::Interrupted(_) => {
                (spend(interruptions, MAX_INTERRUPTIONS), GapReason::EngineUnavailable)
            }
            EngineFault::TooLarge(_) => (false, GapReason::LimitExceeded),
            EngineFault::Unavailable(_) => (false, GapReason::EngineUnavailable),
        };
        if may_retry {
            return Step::committed(vec![Effect::Retry(engine)]);
        }
        let gap = Gap { reason, message: fault.message().to_owned() };
        self.close(engine, Track::GaveUp { gap, at: now });
        self.conclude(now, rules).unwrap_or_else(|| Step::committed(Vec::new()))
    }

    /// Returns the value that it had.
    fn set_running(&mut self, engine: EngineKind, value: bool) -> bool {
        match self.tracks.get_mut(engine) {
            Some(Track::Open { running, .. }) => std::mem::replace(running, value),
            _ => false,
        }
    }

    fn close(&mut self, engine: EngineKind, outcome: Track) {
        if let Some(track) = self.tracks.get_mut(engine).filter(|track| track.is_open()) {
            *track = outcome;
        }
    }

    fn run_open_engines(&self) -> Vec<Effect> {
        self.open_engines().map(Effect::Run).collect()
    }

    fn conclude(&mut self, now: Timestamp, rules: &Rules) -> Option<Step> {
        let engines = self.rules(rules).decide(&self.tracks)?;
        self.allows_unreadable = self.rules(rules).unreadable == UnreadablePolicy::Allow;
        self.violations = self.find_violations();
        let waived = self.violations.extract_if(.., |broken| self.waived.contains(&broken.rule));
        self.overruled = waived.map(|broken| Obstacle::Rule(broken.rule)).collect();
        self.overruled.extend(self.has_overruled_picture(rules).then_some(Obstacle::Nsfw));
        let verdict = self.under_policy(engines);
        if self.begin_sanitizing() {
            return Some(Step::committed(vec![Effect::Sanitize]));
        }
        Some(self.forward_or_complete(verdict, now))
    }

    pub(crate) fn forward_or_complete(&mut self, verdict: Verdict, now: Timestamp) -> Step {
        self.phase = Phase::Complete { verdict, at: now };
        if self.transfers.forward_url.is_some() && self.is_publishable() {
            self.phase = Phase::Forwarding;
            return Step::committed(vec![Effect::Forward]);
        }
        self.complete(verdict, now)
    }

    /// The verdict of a scan that is being sanitized or forwarded, and so has no virus and no gap
    /// that counts.
    pub(crate) fn verdict_if_read(&self) -> Verdict {
        match (self.categories().is_empty(), self.violations.is_empty()) {
            (true, true) => Verdict::Clean,
            (true, false) => Verdict::Blocked,
            (false, _) => Verdict::Nsfw,
        }
    }

    fn complete(&mut self, verdict: Verdict, now: Timestamp) -> Step {
        self.phase = Phase::Complete { verdict, at: now };
        self.held_until = self.held_until.max(self.end_of_holding(now));
        self.copy_held_until = self.copy_held_until.max(self.end_of_copys_holding(now));
        self.finish(self.phase)
    }

    fn fail(&mut self, failure: Failure, at: Timestamp) -> Step {
        self.finish(Phase::Failed { failure, at })
    }

    fn finish(&mut self, phase: Phase) -> Step {
        self.phase = phase;
        self.drop_used_urls();
        Step::committed(vec![Effect::Finish])
    }
}

fn judged(result: EngineResult, cached: bool, at: Timestamp, rules: &Rules) -> Track {
    let unlisted_findings = rules.count_unlisted(&result.evidence);
    Track::Done { findings: rules.judge(&result.evidence), unlisted_findings, result, cached, at }
}

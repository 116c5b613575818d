//! The scan state machine. Its driver commits the new snapshot first, then runs the effects.

use crate::{
    Delivery, EngineKind, EngineResult, Failure, FileInfo, Gap, GapReason, PerEngine, Phase, Scan,
    Timestamp, Track, UnreadablePolicy, decide,
};

/// Tries that an engine gets at one file, when it answers with an error, crashes or hangs.
pub const MAX_ENGINE_ATTEMPTS: u32 = 3;
/// Tries when the engine's process vanishes mid-scan, which is seldom this file's doing.
pub const MAX_INTERRUPTIONS: u32 = 10;
pub const MAX_PROCESS_RESTARTS: u32 = 20;
pub const MAX_ACTOR_CRASHES: u32 = 5;

/// Why an engine gave no result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    Crashed(String),
    TimedOut(String),
    Interrupted(String),
    /// Down for longer than the grace period.
    Unavailable(String),
}

impl Fault {
    pub fn message(&self) -> &str {
        let (Self::Crashed(message)
        | Self::TimedOut(message)
        | Self::Interrupted(message)
        | Self::Unavailable(message)) = self;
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

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "an event is consumed at once, never queued")]
pub enum Event {
    FileArrived { file: FileInfo, cached: PerEngine<Option<EngineResult>> },
    UploadTimerFired,
    Resumed(Resumption),
    EngineStarted(EngineKind),
    EngineAnswered { engine: EngineKind, result: EngineResult, cached: bool },
    EngineFaulted { engine: EngineKind, fault: Fault },
    FileLost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    SetUploadTimer(Timestamp),
    Run(EngineKind),
    /// Run again after a pause.
    Retry(EngineKind),
    /// Delete the file and end the actor.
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
    pub fn step(&mut self, event: Event, now: Timestamp, policy: UnreadablePolicy) -> Step {
        match self.phase {
            Phase::AwaitingUpload => self.step_without_file(event, now, policy),
            Phase::Pending | Phase::Scanning => self.step_with_file(event, now, policy),
            Phase::Complete { .. } | Phase::Failed { .. } => Step::default(),
        }
    }

    fn step_without_file(
        &mut self,
        event: Event,
        now: Timestamp,
        policy: UnreadablePolicy,
    ) -> Step {
        if self.upload_expires_at.is_some_and(|expiry| expiry <= now) {
            return self.fail(Failure::UploadExpired, self.upload_expires_at.unwrap_or(now));
        }
        match event {
            Event::FileArrived { file, mut cached } => {
                self.file = Some(file);
                self.phase = Phase::Pending;
                for engine in EngineKind::ALL {
                    if let Some(result) = cached[engine].take() {
                        self.close(engine, Track::Done { result, cached: true, at: now });
                    }
                }
                let finished: Option<Step> = self.conclude(now, policy);
                self.deduplicated = finished.is_some();
                finished.unwrap_or_else(|| Step::committed(self.run_open_engines()))
            }
            Event::Resumed(_) | Event::UploadTimerFired => Step {
                commit: false,
                effects: self.upload_expires_at.map(Effect::SetUploadTimer).into_iter().collect(),
            },
            _ => Step::default(),
        }
    }

    fn step_with_file(&mut self, event: Event, now: Timestamp, policy: UnreadablePolicy) -> Step {
        match event {
            Event::Resumed(cause) => self.resume(cause, now, policy),
            Event::EngineStarted(engine) => {
                self.set_running(engine, true);
                self.phase = Phase::Scanning;
                self.started_at.get_or_insert(now);
                Step::default()
            }
            Event::EngineAnswered { engine, result, cached } => {
                self.close(engine, Track::Done { result, cached, at: now });
                self.conclude(now, policy).unwrap_or_default()
            }
            Event::EngineFaulted { engine, fault } => self.count_fault(engine, fault, now, policy),
            Event::FileLost => self.fail(Failure::FileLost, now),
            Event::FileArrived { .. } | Event::UploadTimerFired => Step::default(),
        }
    }

    fn resume(&mut self, cause: Resumption, now: Timestamp, policy: UnreadablePolicy) -> Step {
        // A scan that was only queued cannot have brought the process down.
        let was_running: [bool; 2] = EngineKind::ALL.map(|engine| self.set_running(engine, false));
        let suspected = cause == Resumption::ProcessRestarted && was_running.contains(&true);
        let crashed = cause == Resumption::ActorCrashed;
        self.process_restarts += u32::from(suspected);
        self.actor_crashes += u32::from(crashed);
        if self.actor_crashes >= MAX_ACTOR_CRASHES {
            return self.fail(Failure::KeptCrashing, now);
        }
        if self.process_restarts > MAX_PROCESS_RESTARTS {
            let message = format!(
                "The server stopped {} times while it was scanning this file",
                self.process_restarts
            );
            for engine in EngineKind::ALL {
                let gap = Gap { reason: GapReason::EngineUnavailable, message: message.clone() };
                self.close(engine, Track::GaveUp { gap, at: now });
            }
        }
        self.phase = Phase::Pending;
        self.conclude(now, policy).unwrap_or_else(|| Step {
            commit: suspected || crashed,
            effects: self.run_open_engines(),
        })
    }

    fn count_fault(
        &mut self,
        engine: EngineKind,
        fault: Fault,
        now: Timestamp,
        policy: UnreadablePolicy,
    ) -> Step {
        self.set_running(engine, false);
        let Track::Open { failures, interruptions, .. } = &mut self.tracks[engine] else {
            return Step::default();
        };
        let spend = |spent: &mut u32, limit: u32| {
            *spent += 1;
            *spent < limit
        };
        let (may_retry, reason) = match fault {
            Fault::Crashed(_) => {
                (spend(failures, MAX_ENGINE_ATTEMPTS), GapReason::EngineUnavailable)
            }
            Fault::TimedOut(_) => (spend(failures, MAX_ENGINE_ATTEMPTS), GapReason::Timeout),
            Fault::Interrupted(_) => {
                (spend(interruptions, MAX_INTERRUPTIONS), GapReason::EngineUnavailable)
            }
            Fault::Unavailable(_) => (false, GapReason::EngineUnavailable),
        };
        if may_retry {
            return Step::committed(vec![Effect::Retry(engine)]);
        }
        let gap = Gap { reason, message: fault.message().to_owned() };
        self.close(engine, Track::GaveUp { gap, at: now });
        self.conclude(now, policy).unwrap_or_else(|| Step::committed(Vec::new()))
    }

    /// Returns the value that it had.
    fn set_running(&mut self, engine: EngineKind, value: bool) -> bool {
        match &mut self.tracks[engine] {
            Track::Open { running, .. } => std::mem::replace(running, value),
            _ => false,
        }
    }

    fn close(&mut self, engine: EngineKind, outcome: Track) {
        if self.tracks[engine].is_open() {
            self.tracks[engine] = outcome;
        }
    }

    fn run_open_engines(&self) -> Vec<Effect> {
        let open = self.tracks.iter().filter(|(_, track)| track.is_open());
        open.map(|(engine, _)| Effect::Run(engine)).collect()
    }

    fn conclude(&mut self, now: Timestamp, policy: UnreadablePolicy) -> Option<Step> {
        let verdict = decide(&self.tracks, policy)?;
        Some(self.finish(Phase::Complete { verdict, at: now }, now))
    }

    fn fail(&mut self, failure: Failure, at: Timestamp) -> Step {
        self.finish(Phase::Failed { failure, at }, at)
    }

    fn finish(&mut self, phase: Phase, now: Timestamp) -> Step {
        self.phase = phase;
        if self.webhook_url.is_some() && self.file.is_some() {
            self.delivery = Some(Delivery::new(now));
        }
        Step::committed(vec![Effect::Finish])
    }
}

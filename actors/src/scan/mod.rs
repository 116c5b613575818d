//! One actor for each unfinished scan. It feeds events to the state machine, commits the new
//! snapshot, and only then runs the effects. While it commits, it handles nothing else.

mod effects;
mod held;
mod live;
mod sanitize;
mod transfer;

use std::collections::BTreeMap;
use std::sync::Arc;

use actix::{
    Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, Message, SpawnHandle,
    WrapFuture,
};
use cordon_domain::{
    ArrivalDecision, EngineKind, EngineResult, Event, FileInfo, PerEngine, Resumption, Rules, Scan,
    Status, Step,
};
use cordon_store::{Commit, CommitOutcome, Refusal};
use tokio::sync::oneshot;

pub(crate) use self::held::{HeldFile, HeldFiles, release_on_time};
pub(crate) use self::live::{LiveScan, LiveScans, SpooledUpload};
pub(crate) use self::sanitize::ScanSanitizer;
pub(crate) use self::transfer::ScanTransfers;
use crate::engine::{JobStarted, JobTicket, PoolClient};
use crate::support::metrics::Metrics;
use crate::support::storage::Storage;
use crate::support::supervision::Link;
use crate::writer::Writer;
use crate::{Clock, Error};

/// What every scan's actor is built from.
pub(crate) struct ScanPorts {
    pub(crate) rules: Rules,
    pub(crate) transfers: ScanTransfers,
    pub(crate) sanitizer: ScanSanitizer,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) storage: Storage,
    pub(crate) writer: Link<Writer>,
    pub(crate) pools: PerEngine<PoolClient>,
    pub(crate) live: Arc<LiveScans>,
    pub(crate) metrics: Arc<Metrics>,
}

/// A file that has been received in full.
#[derive(Clone)]
pub(crate) struct ReceivedFile {
    pub(crate) file: FileInfo,
    pub(crate) decision: ArrivalDecision,
    pub(crate) cached: PerEngine<EngineResult>,
    pub(crate) upload: Arc<SpooledUpload>,
}

#[derive(Message)]
#[rtype(result = "()")]
pub(crate) enum ScanMessage {
    /// The file of a presigned scan, already synced. Sending the same one twice is safe.
    Attach(ReceivedFile, AttachReply),
    /// The file that the scan fetched, already synced.
    Fetched(ReceivedFile),
    /// The sanitized copy, already synced, and what it lacks.
    Sanitized(ReceivedFile, Vec<String>),
    /// A request has begun to wait for the verdict.
    Prioritize,
    /// What an engine or a timer had to say while a commit was about to start.
    Postponed(Event),
}

type AttachReply = oneshot::Sender<Result<Arc<Scan>, Error>>;

pub(crate) struct ScanActor {
    ports: Arc<ScanPorts>,
    live: Arc<LiveScan>,
    /// `None` while the snapshot is being loaded, when no message is handled, and after the end.
    scan: Option<Scan>,
    tickets: BTreeMap<EngineKind, JobTicket>,
    timer: Option<SpawnHandle>,
}

impl ScanActor {
    pub(crate) fn new(ports: Arc<ScanPorts>, live: Arc<LiveScan>) -> Self {
        Self { ports, live, scan: None, tickets: BTreeMap::new(), timer: None }
    }

    fn step(&mut self, event: Event) -> Step {
        tracing::trace!(scan_id = %self.live.key.scan, "stepping");
        let (now, rules) = (self.ports.clock.now(), &self.ports.rules);
        self.scan.as_mut().map(|scan| scan.step(event, now, rules)).unwrap_or_default()
    }

    fn apply(&mut self, event: Event, context: &mut Context<Self>) {
        // After a handler has begun to wait, actix still polls a spawned future. A second commit
        // from there would overtake the first. The mailbox does stay shut.
        if context.waiting() {
            return context.address().do_send(ScanMessage::Postponed(event));
        }
        let is_from_engine = !matches!(event, Event::UploadTimerFired);
        let mut step = self.step(event);
        // The store says that this engine has the file, and a restart must not count that.
        step.commit |= is_from_engine && self.live.is_recovered;
        self.run_step(step, context);
    }

    fn run_step(&mut self, step: Step, context: &mut Context<Self>) {
        if step.commit {
            self.save(context, move |actor, context| actor.run_effects(&step.effects, context));
        } else {
            self.run_effects(&step.effects, context);
        }
    }

    /// Commits the snapshot, for as long as the disk takes to recover, then calls `then`.
    fn save(
        &mut self,
        context: &mut Context<Self>,
        then: impl FnOnce(&mut Self, &mut Context<Self>) + 'static,
    ) {
        let (Some(scan), writer) = (self.next_snapshot(), self.ports.writer.clone()) else {
            return;
        };
        let commit = async move { writer.commit_eventually(Commit::Advance(scan)).await };
        context.wait(commit.into_actor(self).map(|outcome, actor, context| {
            if actor.accept_commit(outcome, context).is_ok() {
                then(actor, context);
            }
        }));
    }

    fn next_snapshot(&mut self) -> Option<Arc<Scan>> {
        let scan = self.scan.as_mut()?;
        scan.revision += 1;
        Some(Arc::new(scan.clone()))
    }

    fn accept_commit(
        &mut self,
        outcome: CommitOutcome,
        context: &mut Context<Self>,
    ) -> Result<(), Error> {
        match &outcome {
            Ok(_) => self.live.uncounted_restarts.lock().clear(),
            Err(Refusal::NotFound) => {
                self.scan = None;
                self.end(context);
            }
            Err(refusal) => {
                // This actor's picture is wrong. Its supervisor rebuilds it from the store's.
                tracing::error!(scan_id = %self.live.key.scan, ?refusal, "a snapshot was refused");
                context.stop();
            }
        }
        Ok(outcome.map(drop)?)
    }

    /// Counts the restarts since the last commit, and picks up the work that is still open.
    fn resume(&mut self, scan: Scan, context: &mut Context<Self>) {
        // An upload that was not committed is still its sender's. A fetched file or a copy is nobody's.
        let is_senders = scan.file.is_none() && scan.transfers.file_url.is_none();
        let committed = [&scan, scan.innermost()].map(|scan| Some(scan.file.as_ref()?.upload));
        let is_stray =
            |upload: &mut Arc<SpooledUpload>| !committed.contains(&Some(upload.content.id()));
        for stray in self.live.uploads.lock().extract_if(.., is_stray) {
            if !is_senders {
                stray.content.discard();
            }
        }
        if self.scan.insert(scan).is_finished() {
            return self.end(context);
        }
        let causes = self.live.uncounted_restarts.lock().clone();
        let mut resumed = Step::default();
        for cause in causes.into_iter().chain([Resumption::Blameless]) {
            let step = self.step(Event::Resumed(cause));
            resumed = Step { commit: resumed.commit || step.commit, effects: step.effects };
            if self.scan.as_ref().is_some_and(Scan::is_finished) {
                break;
            }
        }
        if !resumed.commit {
            self.live.uncounted_restarts.lock().clear();
        }
        self.run_step(resumed, context);
    }
}

impl Actor for ScanActor {
    type Context = Context<Self>;

    /// A new scan, a new process and a dead actor all start from the stored snapshot.
    fn started(&mut self, context: &mut Context<Self>) {
        let (ports, key) = (self.ports.clone(), self.live.key);
        let is_rebuilt = self.live.status.read(|view| view.restarts > 0);
        let load = async move {
            if is_rebuilt {
                // The last incarnation may have left a commit on its way to the disk.
                let _ = ports.writer.commit_eventually(Commit::Barrier).await;
            }
            ports.storage.read_with_retries(move |store| store.scan(key)).await
        };
        context.wait(load.into_actor(self).map(|snapshot, actor, context| match snapshot {
            Some(scan) => actor.resume(scan, context),
            None => actor.end(context),
        }));
    }
}

impl Handler<ScanMessage> for ScanActor {
    type Result = ();

    fn handle(&mut self, message: ScanMessage, context: &mut Context<Self>) {
        match message {
            ScanMessage::Attach(file, reply) => self.attach(file, reply, context),
            ScanMessage::Fetched(ReceivedFile { file, decision, cached, upload }) => {
                self.keep(upload, Event::FileArrived { file, decision, cached }, context);
            }
            ScanMessage::Sanitized(ReceivedFile { file, decision, cached, upload }, removed) => {
                self.keep(upload, Event::CopyArrived { file, decision, cached, removed }, context);
            }
            ScanMessage::Prioritize => self.tickets.values().for_each(JobTicket::prioritize),
            ScanMessage::Postponed(event) => self.apply(event, context),
        }
    }
}

impl ScanActor {
    /// Takes over a file that the scan has fetched or made, and applies the event that names it.
    fn keep(&mut self, upload: Arc<SpooledUpload>, event: Event, context: &mut Context<Self>) {
        upload.content.keep();
        self.live.uploads.lock().push(upload.clone());
        // The scan was deleted before its row had the file.
        if self.ports.live.get(self.live.key).is_none() {
            return upload.content.discard();
        }
        self.apply(event, context);
    }

    fn attach(&mut self, arrival: ReceivedFile, reply: AttachReply, context: &mut Context<Self>) {
        let (ReceivedFile { file, decision, cached, upload }, Some(before)) =
            (arrival, self.scan.clone())
        else {
            return;
        };
        if let Some(attached) = &before.file {
            let is_ours = attached.upload == file.upload;
            let _ = reply.send(if is_ours {
                Ok(Arc::new(before))
            } else {
                Err(Error::AlreadyUploaded)
            });
            return;
        }
        *self.live.uploads.lock() = vec![upload];
        let step = self.step(Event::FileArrived { file, decision, cached });
        let (Some(scan), writer) = (self.next_snapshot(), self.ports.writer.clone()) else {
            return;
        };
        // The sender would rather hear of a failing disk than wait for it.
        let advance = Commit::Advance(scan.clone());
        let commit = async move { writer.commit(advance).await };
        context.wait(commit.into_actor(self).map(move |result, actor, context| {
            let saved = result.and_then(|outcome| actor.accept_commit(outcome, context));
            if saved.is_ok() {
                actor.run_effects(&step.effects, context);
            } else {
                // The URL stays usable.
                (*actor.live.uploads.lock(), actor.scan) = (Vec::new(), Some(before));
            }
            let attached = scan.file.is_some().then_some(scan).ok_or(Error::UploadUrlExpired);
            let _ = reply.send(saved.and(attached));
        }));
    }
}

impl Handler<JobStarted> for ScanActor {
    type Result = ();

    fn handle(&mut self, JobStarted { engine, gate }: JobStarted, context: &mut Context<Self>) {
        if self.scan.as_ref().is_none_or(|scan| !scan.innermost().track(engine).is_open()) {
            return;
        }
        self.step(Event::EngineStarted(engine));
        self.live.scanning_since.lock().get_or_insert(self.ports.clock.now());
        self.live.status.set_state(Status::Scanning.into_str());
        // This file may be what stopped the last process. If it does so again, the next one
        // must find on disk that an engine had it.
        if self.live.is_recovered {
            self.save(context, move |_, _| drop(gate));
        }
    }
}

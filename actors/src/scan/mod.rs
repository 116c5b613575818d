//! One actor for each unfinished scan. It feeds events to the state machine, commits the new
//! snapshot, and only then runs the effects. While it commits, it handles nothing else.

mod effects;
mod saving;

use std::sync::Arc;

use actix::{
    Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, SpawnHandle, WrapFuture,
};
use cordon_domain::{EngineKind, Event, PerEngine, Resumption, Scan, Status, Step};
use cordon_store::Commit;
use tokio::sync::oneshot;

use crate::Error;
use crate::live::{Arrival, Draft, Ending, LiveScan};
use crate::pool::{StartGate, Ticket};
use crate::system::{System, UNREADABLE_STORE_PAUSE};

/// The file of a presigned scan. Sending the same arrival twice is safe.
pub(crate) struct Attach {
    pub(crate) arrival: Arc<Arrival>,
    pub(crate) reply: oneshot::Sender<Result<Arc<Scan>, Error>>,
}

/// A worker is about to take the file, once the gate has been dropped.
pub(crate) struct Started(pub(crate) EngineKind, pub(crate) Option<StartGate>);

/// What an engine or a timer had to say while a commit was about to start.
struct Postponed(Event);

impl Message for Postponed {
    type Result = ();
}

impl Message for Attach {
    type Result = ();
}

impl Message for Started {
    type Result = ();
}

pub(crate) struct ScanActor {
    system: Arc<System>,
    live: Arc<LiveScan>,
    /// `None` only while the snapshot is being loaded, when no message is handled.
    scan: Option<Scan>,
    tickets: PerEngine<Option<Ticket>>,
    timer: Option<SpawnHandle>,
}

impl ScanActor {
    pub(crate) fn new(system: Arc<System>, live: Arc<LiveScan>) -> Self {
        Self { system, live, scan: None, tickets: PerEngine::default(), timer: None }
    }

    fn step(&mut self, event: Event) -> Step {
        tracing::trace!(scan_id = %self.live.key.scan, "stepping");
        let (now, policy) = (self.system.now(), self.system.settings.unreadable);
        self.scan.as_mut().map(|scan| scan.step(event, now, policy)).unwrap_or_default()
    }

    fn apply(&mut self, event: Event, context: &mut Context<Self>) {
        // After a handler has begun to wait, actix still polls a spawned future. A second commit
        // from there would overtake the first. The mailbox does stay shut.
        if context.waiting() {
            return context.address().do_send(Postponed(event));
        }
        let is_from_engine: bool = !matches!(event, Event::UploadTimerFired);
        let mut step: Step = self.step(event);
        // The store says that this engine has the file, and a restart must not count that.
        step.commit |= is_from_engine && self.live.recovered;
        self.carry_out(step, context);
    }

    fn carry_out(&mut self, step: Step, context: &mut Context<Self>) {
        if step.commit {
            self.save(context, move |actor, _, context| actor.run_effects(&step.effects, context));
        } else {
            self.run_effects(&step.effects, context);
        }
    }

    fn start_from_draft(&mut self, draft: &Draft, context: &mut Context<Self>) {
        self.scan = Some(draft.scan.clone());
        let arrived: Option<Step> = draft.arrival.as_ref().map(|arrival| self.receive(arrival));
        let step: Step = match arrived {
            Some(step) if self.is_finished() => step,
            _ => self.resume(),
        };
        match draft.store_by.filter(|_| !self.is_finished()) {
            Some(deadline) => {
                let store = |actor: &mut Self, context: &mut Context<Self>| {
                    if actor.live.belongings.lock().draft.is_some() {
                        actor.save(context, |_, _, _| {});
                    }
                };
                context.run_later(deadline.since(self.system.now()), store);
                self.run_effects(&step.effects, context);
            }
            None => self.carry_out(Step { commit: true, ..step }, context),
        }
    }

    /// The one recovery path, for a new process and a dead actor alike.
    fn start_from_snapshot(&mut self, context: &mut Context<Self>) {
        let (system, key) = (Arc::clone(&self.system), self.live.key);
        let load = async move {
            // The last incarnation may have left a commit on its way to the disk.
            let _ = system.commit_eventually(Commit::Barrier).await;
            loop {
                match system.store.scan(key) {
                    Ok(snapshot) => return snapshot,
                    Err(error) => {
                        tracing::error!(scan_id = %key.scan, %error, "cannot load a scan")
                    }
                }
                tokio::time::sleep(UNREADABLE_STORE_PAUSE).await;
            }
        };
        context.wait(load.into_actor(self).map(|snapshot, actor, context| {
            let draft: Option<Arc<Draft>> = actor.live.belongings.lock().draft.clone();
            match (snapshot, draft) {
                (Some(scan), _) => actor.continue_with(scan, context),
                (None, Some(draft)) => actor.start_from_draft(&draft, context),
                (None, None) => actor.end(Ending::Deleted, context),
            }
        }));
    }

    fn continue_with(&mut self, scan: Scan, context: &mut Context<Self>) {
        let snapshot = Arc::new(scan.clone());
        if scan.is_finished() {
            return self.end(Ending::Finished(snapshot), context);
        }
        if scan.file.is_none() {
            // An upload that was not committed is still its sender's.
            self.live.belongings.lock().upload = None;
        }
        self.live.mark_stored(&snapshot);
        self.scan = Some(scan);
        let step: Step = self.resume();
        self.carry_out(step, context);
    }

    /// Counts the restarts since the last commit, and picks up the work that is still open.
    fn resume(&mut self) -> Step {
        let mut causes: Vec<Resumption> = self.live.belongings.lock().uncounted.clone();
        causes.push(Resumption::Blameless);
        let mut resumed = Step::default();
        for cause in causes {
            let step: Step = self.step(Event::Resumed(cause));
            resumed = Step { commit: resumed.commit || step.commit, effects: step.effects };
            if self.is_finished() {
                break;
            }
        }
        if !resumed.commit {
            self.live.belongings.lock().uncounted.clear();
        }
        resumed
    }

    fn receive(&mut self, arrival: &Arrival) -> Step {
        self.live.belongings.lock().upload = Some(Arc::clone(&arrival.upload));
        self.step(Event::FileArrived { file: arrival.file.clone(), cached: arrival.cached.clone() })
    }

    fn is_finished(&self) -> bool {
        self.scan.as_ref().is_some_and(Scan::is_finished)
    }
}

impl Actor for ScanActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let fresh_draft: Option<Arc<Draft>> = {
            let mut belongings = self.live.belongings.lock();
            let first_start: bool = !std::mem::replace(&mut belongings.has_started, true);
            belongings.draft.clone().filter(|_| first_start)
        };
        match fresh_draft {
            Some(draft) => self.start_from_draft(&draft, context),
            None => self.start_from_snapshot(context),
        }
    }
}

impl Handler<Postponed> for ScanActor {
    type Result = ();

    fn handle(&mut self, Postponed(event): Postponed, context: &mut Context<Self>) {
        self.apply(event, context);
    }
}

impl Handler<Attach> for ScanActor {
    type Result = ();

    fn handle(&mut self, Attach { arrival, reply }: Attach, context: &mut Context<Self>) {
        let Some(before) = self.scan.clone() else { return };
        if let Some(file) = &before.file {
            let ours: bool = file.upload == arrival.file.upload;
            let _ =
                reply.send(if ours { Ok(Arc::new(before)) } else { Err(Error::AlreadyUploaded) });
            return;
        }
        let step: Step = self.receive(&arrival);
        self.try_save(context, move |actor, saved, context| match saved {
            Ok(scan) => {
                let arrived: bool = scan.file.is_some();
                actor.run_effects(&step.effects, context);
                let _ = reply.send(if arrived { Ok(scan) } else { Err(Error::UploadUrlExpired) });
            }
            Err(error) => {
                // The URL stays usable.
                actor.live.belongings.lock().upload = None;
                actor.scan = Some(before);
                let _ = reply.send(Err(error));
            }
        });
    }
}

impl Handler<Started> for ScanActor {
    type Result = ();

    fn handle(&mut self, Started(engine, gate): Started, context: &mut Context<Self>) {
        if self.scan.as_ref().is_none_or(|scan| !scan.tracks[engine].is_open()) {
            return;
        }
        self.step(Event::EngineStarted(engine));
        let now = self.system.now();
        self.live.belongings.lock().scanning_since.get_or_insert(now);
        self.live.cell.set_state(Status::Scanning.as_str(), now);
        // This file may be what stopped the last process. If it does so again, the next one
        // must find on disk that an engine had it.
        if self.live.recovered {
            self.save(context, move |_, _, _| drop(gate));
        }
    }
}

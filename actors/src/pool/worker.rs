//! An engine actor: it has one file at a time, and a time limit for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use actix::{
    Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, WrapFuture,
};
use cordon_domain::{EngineKind, EngineResult, ScanId};
use cordon_engines::EngineError;
use cordon_store::Content;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::Pool;
use super::jobs::JobId;
use crate::observe::Cell;
use crate::supervision::{Child, Exit, Ruling, supervise};
use crate::system::System;

pub(super) struct Run {
    pub(super) job: JobId,
    pub(super) scan: ScanId,
    pub(super) content: Arc<Content>,
    pub(super) cancel: Arc<AtomicBool>,
    /// Closes when the job's start gate has been dropped.
    pub(super) opened: oneshot::Receiver<()>,
}

/// What became of the job that a worker was given.
pub(super) enum Report {
    Scanned(JobId, Result<EngineResult, EngineError>),
    Crashed,
    /// The worker ended through no fault of the file.
    Abandoned,
}

pub(super) struct WorkerNews {
    pub(super) index: usize,
    pub(super) report: Option<Report>,
    /// Set if the worker can take a job. The job goes to this very incarnation, never to one that
    /// has replaced it unbeknown to the pool.
    pub(super) idle: Option<Addr<Worker>>,
}

impl Message for Run {
    type Result = ();
}

impl Message for WorkerNews {
    type Result = ();
}

#[derive(Clone)]
pub(crate) struct Worker {
    system: Arc<System>,
    engine: EngineKind,
    index: usize,
    cell: Arc<Cell>,
    /// One incarnation of the pool, so that a later one never hears stale news.
    pool: Addr<Pool>,
}

pub(super) fn start(
    system: &Arc<System>,
    engine: EngineKind,
    index: usize,
    pool: Addr<Pool>,
) -> Child {
    let slot = &system.pools[engine].workers[index];
    let worker =
        Worker { system: Arc::clone(system), engine, index, cell: Arc::clone(&slot.cell), pool };
    let judged: Worker = worker.clone();
    let judge = move |exit: &Exit| {
        let had_file: bool = judged.cell.read(|view| view.work.is_some());
        let (report, ruling) = match exit {
            Exit::Panicked(_) if had_file => (Report::Crashed, Ruling::RebuildNow),
            Exit::Panicked(_) => (Report::Abandoned, Ruling::BackOffAndSpendBudget),
            Exit::Stopped | Exit::RestartRequested => (Report::Abandoned, Ruling::RebuildNow),
        };
        judged.tell_pool(Some(report), None);
        ruling
    };
    supervise(
        Arc::clone(system),
        Arc::clone(&slot.cell),
        slot.link.clone(),
        move || worker.clone(),
        judge,
    )
}

/// However a worker's scan ends, the engine's thread is told to stop.
struct CancelOnDrop(Arc<AtomicBool>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Worker {
    fn tell_pool(&self, report: Option<Report>, idle: Option<Addr<Self>>) {
        self.pool.do_send(WorkerNews { index: self.index, report, idle });
    }

    fn finish(
        &self,
        job: JobId,
        scanned: Option<Result<EngineResult, EngineError>>,
        context: &mut Context<Self>,
    ) {
        let hung: bool = scanned.is_none();
        let result = scanned.unwrap_or_else(|| {
            let limit_secs: u64 = self.system.settings.engine_timeout.as_secs();
            Err(EngineError::Timeout(format!("The engine gave no answer within {limit_secs} s")))
        });
        let now = self.system.now();
        if let Err(error) = &result
            && *error != EngineError::Cancelled
        {
            self.cell.set_error(error.to_string(), now);
        }
        self.cell.end_work();
        self.cell.set_state("idle", now);
        self.tell_pool(Some(Report::Scanned(job, result)), (!hung).then(|| context.address()));
        if hung {
            context.stop();
        }
    }
}

impl Actor for Worker {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.cell.set_state("idle", self.system.now());
        self.tell_pool(None, Some(context.address()));
    }
}

impl Handler<Run> for Worker {
    type Result = ();

    fn handle(&mut self, run: Run, context: &mut Context<Self>) {
        let (system, engine, now) = (Arc::clone(&self.system), self.engine, self.system.now());
        self.cell.begin_work(run.scan.to_string(), now);
        self.cell.set_state("scanning", now);
        tracing::debug!(scan_id = %run.scan, %engine, worker = self.index + 1, "engine started");
        let job: JobId = run.job;
        let scan = async move {
            let _cancel = CancelOnDrop(Arc::clone(&run.cancel));
            let _ = run.opened.await;
            let started = Instant::now();
            let scanning = system.scanners[engine].scan(run.content, run.cancel);
            let scanned = tokio::time::timeout(system.settings.engine_timeout, scanning).await.ok();
            if matches!(scanned, Some(Ok(_))) {
                system.pools[engine].observe(started.elapsed());
                system.metrics.observe_stage(engine.as_str(), started.elapsed());
            }
            scanned
        };
        context.spawn(
            scan.into_actor(self)
                .map(move |scanned, worker, context| worker.finish(job, scanned, context)),
        );
    }
}

//! An engine actor: it has one file at a time, and a time limit for it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use actix::{
    Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, Recipient,
    WrapFuture,
};
use cordon_domain::{CheckOptions, EngineKind, EngineResult, ScanKey};
use cordon_engines::EngineError;
use cordon_memory::Reservation;
use cordon_store::Content;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::queue::JobId;
use crate::support::metrics::Metrics;
use crate::support::status::ActorStatus;
use crate::support::supervision::{Child, Directive, Exit, Link, Supervisor};
use crate::{Clock, Scanner};

#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct Run {
    pub(super) job: JobId,
    pub(super) scan: ScanKey,
    pub(super) options: CheckOptions,
    /// Each twin's copy of the file.
    pub(super) copies: Vec<Weak<Content>>,
    pub(super) memory: Reservation,
    /// Closes when the job's start gate has been dropped.
    pub(super) opened: oneshot::Receiver<()>,
    /// Closes when the pool takes the job back.
    pub(super) cancelled: oneshot::Receiver<()>,
}

/// What became of the job that a worker was given.
pub(super) enum Report {
    Scanned(JobId, Result<EngineResult, EngineError>),
    Crashed,
    /// The worker ended through no fault of the file.
    Abandoned,
}

#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct WorkerEvent {
    pub(super) index: usize,
    pub(super) report: Option<Report>,
    /// Set if the worker can take a job. The job goes to this very incarnation, never to one that
    /// has replaced it unbeknown to the pool.
    pub(super) idle: Option<Addr<Worker>>,
}

#[derive(Clone)]
pub(super) struct Worker {
    pub(super) engine: EngineKind,
    pub(super) index: usize,
    pub(super) scanner: Arc<dyn Scanner>,
    pub(super) timeout: Duration,
    pub(super) clock: Arc<dyn Clock>,
    pub(super) metrics: Arc<Metrics>,
    pub(super) status: Arc<ActorStatus>,
    /// One incarnation of the pool, so that a later one never hears stale news.
    pub(super) pool: Recipient<WorkerEvent>,
}

impl Worker {
    pub(super) fn supervised(self, supervisor: &Supervisor, link: Link<Self>) -> Child {
        let judged = self.clone();
        let judge = move |exit: &Exit| {
            let had_file = judged.status.read(|view| view.work.is_some());
            let (report, directive) = match exit {
                Exit::Panicked(_) if had_file => (Report::Crashed, Directive::RebuildNow),
                Exit::Panicked(_) => (Report::Abandoned, Directive::BackOffAndSpendBudget),
                Exit::Stopped | Exit::RestartRequested => {
                    (Report::Abandoned, Directive::RebuildNow)
                }
            };
            judged.notify_pool(Some(report), None);
            directive
        };
        supervisor.supervise(self.status.clone(), link, move || self.clone(), judge)
    }

    fn notify_pool(&self, report: Option<Report>, idle: Option<Addr<Self>>) {
        self.pool.do_send(WorkerEvent { index: self.index, report, idle });
    }

    fn finish(
        &self,
        job: JobId,
        scanned: Option<Result<EngineResult, EngineError>>,
        context: &mut Context<Self>,
    ) {
        let hung = scanned.is_none();
        let result = scanned.unwrap_or_else(|| {
            let limit_secs = self.timeout.as_secs();
            Err(EngineError::Timeout(format!("The engine gave no answer within {limit_secs} s")))
        });
        if let Err(error) = &result
            && !matches!(error, EngineError::Cancelled | EngineError::NeedsMemory(_))
        {
            self.status.set_error(error.to_string());
        }
        self.status.end_work();
        self.status.set_state("idle");
        self.notify_pool(Some(Report::Scanned(job, result)), (!hung).then(|| context.address()));
        if hung {
            context.stop();
        }
    }
}

impl Actor for Worker {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.status.set_state("idle");
        self.notify_pool(None, Some(context.address()));
    }
}

impl Handler<Run> for Worker {
    type Result = ();

    fn handle(&mut self, run: Run, context: &mut Context<Self>) {
        let (
            Run {
                job,
                scan: ScanKey { account, scan },
                options,
                copies,
                memory,
                opened,
                cancelled,
            },
            worker,
        ) = (run, self.clone());
        self.status.begin_work(scan.to_string(), self.clock.now());
        self.status.set_state("scanning");
        tracing::debug!(scan_id = %scan, engine = %self.engine, worker = self.index + 1, "engine started");
        let scanning = async move {
            let _ = opened.await;
            let Some(content) = copies.iter().find_map(Weak::upgrade) else {
                return Some(Err(EngineError::InputLost("the upload has been deleted".to_owned())));
            };
            let started = Instant::now();
            let scanning = worker.scanner.scan(account, content, options, memory);
            let scanned = tokio::time::timeout(worker.timeout, scanning).await.ok();
            if matches!(scanned, Some(Ok(_))) {
                worker.metrics.observe_stage(worker.engine.0, started.elapsed());
            }
            scanned
        };
        let scan = async {
            tokio::select! {
                biased;
                _ = cancelled => Some(Err(EngineError::Cancelled)),
                scanned = scanning => scanned,
            }
        };
        context.spawn(
            scan.into_actor(self)
                .map(move |scanned, worker, context| worker.finish(job, scanned, context)),
        );
    }
}

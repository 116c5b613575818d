//! The pool actor. It supervises the engine's workers, and hands work only to idle ones.

use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message};
use cordon_domain::{AccountId, EngineFault, EngineKind, FileInfo};
use cordon_engines::{Availability, EngineError};
use cordon_memory::MemoryBudget;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::crash_history::{CrashHistory, Suspicion};
use super::jobs::Jobs;
use super::queue::{JobId, Queue};
use super::worker::{Report, Worker, WorkerEvent};
use super::{JobOutcome, JobRequest};
use crate::support::status::{ActorKind, ActorStatus};
use crate::support::supervision::{Child, Link, Supervisor};
use crate::{Clock, EnginePort, Settings};

/// How often waiting jobs look for memory, for their turn, or for the end of an outage.
const TICK: Duration = Duration::from_millis(100);
const CRASHED_TWICE: &str =
    "The engine died twice while it had this file, so it is not tried again today";

/// What every incarnation of a pool is built from.
pub(crate) struct PoolPorts {
    pub(crate) kind: EngineKind,
    pub(crate) status: Arc<ActorStatus>,
    pub(super) engine: EnginePort,
    pub(super) workers: Vec<(Link<Worker>, Arc<ActorStatus>)>,
    memory: Arc<MemoryBudget>,
    clock: Arc<dyn Clock>,
    pub(super) supervisor: Supervisor,
    engine_timeout: Duration,
    outage_grace: Duration,
    crash_history: Mutex<CrashHistory>,
}

impl PoolPorts {
    pub(crate) fn new(
        kind: EngineKind,
        engine: EnginePort,
        memory: &Arc<MemoryBudget>,
        clock: &Arc<dyn Clock>,
        supervisor: &Supervisor,
        settings: &Settings,
    ) -> Self {
        let (pool, worker) = (ActorKind::Pool(kind), ActorKind::Engine(kind));
        let status = |number: usize| {
            ActorStatus::new(clock, format!("{worker}_{number}"), worker, Some(pool))
        };
        Self {
            kind,
            status: ActorStatus::top_level(clock, pool),
            workers: (1..=engine.workers).map(|number| (Link::default(), status(number))).collect(),
            engine,
            memory: Arc::clone(memory),
            clock: Arc::clone(clock),
            supervisor: supervisor.clone(),
            engine_timeout: settings.engine_timeout,
            outage_grace: settings.outage_grace,
            crash_history: Mutex::default(),
        }
    }

    pub(super) fn is_down_past_grace(&self) -> bool {
        matches!(self.engine.scanner.availability(), Availability::Down(outage) if outage >= self.outage_grace)
    }

    fn is_ready(&self) -> bool {
        self.engine.scanner.availability() == Availability::Ready
    }
}

/// What a scan asks of a pool. A `u64` is a ticket's id.
#[derive(Message)]
#[rtype(result = "()")]
pub(super) enum PoolRequest {
    Submit(JobRequest, oneshot::Sender<JobOutcome>),
    /// A request waits for this ticket's job.
    Prioritize(u64),
    /// This ticket's scan no longer needs its job.
    Cancel(u64),
    EstimateWait(AccountId, FileInfo, oneshot::Sender<Duration>),
}

pub(crate) struct Pool {
    ports: Arc<PoolPorts>,
    jobs: Jobs,
    /// With their indexes into `PoolPorts::workers`. The last to finish is the next to work.
    idle: Vec<(usize, Addr<Worker>)>,
    assigned: Vec<Option<JobId>>,
    is_ticking: bool,
    children: Vec<Child>,
}

impl Pool {
    pub(crate) fn new(ports: Arc<PoolPorts>) -> Self {
        let queue = Queue::new(ports.engine.workers, ports.engine.saturating_jobs);
        let jobs = Jobs::new(ports.kind, queue, ports.memory.clone());
        let assigned = vec![None; ports.workers.len()];
        Self { ports, jobs, idle: Vec::new(), assigned, is_ticking: false, children: Vec::new() }
    }

    fn dispatch(&mut self, context: &mut Context<Self>) {
        while !self.idle.is_empty()
            && let Some((job, memory)) = self.jobs.next()
        {
            match self
                .jobs
                .file_of(job)
                .and_then(|(file, _)| self.ports.crash_history.lock().suspicion(&file))
            {
                Some(Suspicion::Confirmed) => self.jobs.answer(
                    job,
                    JobOutcome::Fault(EngineFault::Unavailable(CRASHED_TWICE.to_owned())),
                ),
                Some(Suspicion::Suspected) if self.jobs.suspect(job) => {}
                _ => {
                    let rule = self.ports.engine.scanner.cache_rule();
                    let run = self.jobs.start(job, memory, rule, self.ports.is_ready());
                    let Some((run, (index, worker))) =
                        run.and_then(|run| Some((run, self.idle.pop()?)))
                    else {
                        break;
                    };
                    self.assigned[index] = Some(job);
                    worker.do_send(run);
                }
            }
        }
        if self.jobs.waiting() > 0 && !std::mem::replace(&mut self.is_ticking, true) {
            context.run_later(TICK, Self::tick);
        }
        self.ports.status.set_state(
            match (self.jobs.has_parked(), self.idle.len() < self.assigned.len()) {
                (true, _) => "waiting_for_engine",
                (false, true) => "busy",
                (false, false) => "idle",
            },
        );
        self.ports.status.set_queue_depth(self.jobs.waiting());
    }

    fn tick(&mut self, context: &mut Context<Self>) {
        self.is_ticking = false;
        if self.ports.is_ready() || self.ports.is_down_past_grace() {
            self.jobs.unpark();
        }
        self.jobs.evict_if_due(!self.idle.is_empty());
        self.dispatch(context);
    }

    fn finish_job(&mut self, job: JobId, report: Report) {
        let scanned = match report {
            Report::Scanned(scanned_job, scanned) => {
                // One file's verdict must never be given to another. A new pool would start afresh.
                assert_eq!(scanned_job, job, "a worker answered for a job that it was not given");
                scanned
            }
            Report::Crashed => {
                Err(EngineError::Failed("The engine crashed on this file".to_owned()))
            }
            Report::Abandoned => Err(EngineError::Cancelled),
        };
        let Some((file, was_suspect)) = self.jobs.file_of(job) else { return };
        let went_away =
            || EngineFault::Interrupted("The engine went away while it had this file".to_owned());
        // An outage's cause names hosts and paths. It is for the operator, not for the uploader.
        let fault = match scanned {
            Ok(result) => {
                self.ports.crash_history.lock().clear(&file);
                return self.jobs.answer(job, JobOutcome::Result(result));
            }
            Err(EngineError::InputLost(cause)) => {
                return self.jobs.answer(job, JobOutcome::InputLost(cause));
            }
            Err(EngineError::Cancelled) => return self.jobs.requeue(job),
            Err(EngineError::NeedsMemory(bytes)) => {
                return self.jobs.requeue_for_memory(job, bytes);
            }
            Err(EngineError::Unavailable(_)) => {
                if !self.ports.is_down_past_grace() && self.jobs.park(job, self.ports.is_ready()) {
                    return;
                }
                EngineFault::Unavailable("The engine was down for too long".to_owned())
            }
            Err(EngineError::Died(_)) if was_suspect => {
                self.ports.crash_history.lock().record(file, Suspicion::Confirmed);
                EngineFault::Unavailable(CRASHED_TWICE.to_owned())
            }
            Err(EngineError::Died(_)) => {
                self.ports.crash_history.lock().record(file, Suspicion::Suspected);
                went_away()
            }
            Err(EngineError::Interrupted(_)) => went_away(),
            Err(error @ EngineError::OutOfTempSpace) => EngineFault::Interrupted(error.to_string()),
            Err(EngineError::TooLarge(cause)) => EngineFault::TooLarge(cause),
            Err(EngineError::Timeout(cause)) => EngineFault::TimedOut(cause),
            Err(EngineError::Failed(cause)) => EngineFault::Crashed(cause),
        };
        self.jobs.answer(job, JobOutcome::Fault(fault));
    }
}

impl Actor for Pool {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let ports = &self.ports;
        for (index, (link, status)) in ports.workers.iter().enumerate() {
            let worker = Worker {
                engine: ports.kind,
                index,
                scanner: ports.engine.scanner.clone(),
                timeout: ports.engine_timeout,
                clock: ports.clock.clone(),
                metrics: ports.supervisor.metrics.clone(),
                status: Arc::clone(status),
                pool: context.address().recipient(),
            };
            self.children.push(worker.supervised(&ports.supervisor, link.clone()));
        }
    }
}

impl Handler<PoolRequest> for Pool {
    type Result = ();

    fn handle(&mut self, request: PoolRequest, context: &mut Context<Self>) {
        match request {
            PoolRequest::Submit(job, reply) => {
                tracing::trace!(scan_id = %job.key.scan, engine = %self.ports.kind, "queueing");
                self.jobs.submit(job, reply, self.ports.engine.scanner.cache_rule());
            }
            PoolRequest::Prioritize(ticket) => self.jobs.prioritize(ticket),
            PoolRequest::Cancel(ticket) => {
                self.jobs.leave(ticket);
                return self.ports.status.set_queue_depth(self.jobs.waiting());
            }
            PoolRequest::EstimateWait(account, file, reply) => {
                let _ = reply.send(self.jobs.estimate(account, &file));
                return;
            }
        }
        self.dispatch(context);
    }
}

impl Handler<WorkerEvent> for Pool {
    type Result = ();

    fn handle(&mut self, news: WorkerEvent, context: &mut Context<Self>) {
        if let Some(report) = news.report
            && let Some(job) = self.assigned[news.index].take()
        {
            self.finish_job(job, report);
        }
        self.idle.retain(|(index, _)| *index != news.index);
        self.idle.extend(news.idle.map(|worker| (news.index, worker)));
        self.dispatch(context);
    }
}

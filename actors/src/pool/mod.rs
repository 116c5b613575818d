//! One pool for each engine. It supervises the engine's workers, and hands work only to idle ones.

mod jobs;
mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message};
use cordon_domain::{EngineKind, EngineResult, Fault, Hash, ScanKey};
use cordon_engines::{Availability, EngineError};
use cordon_store::Content;
use tokio::sync::oneshot;

use self::jobs::{JobId, Jobs};
use self::worker::{Report, Worker, WorkerNews};
use crate::observe::{ActorKind, Cell};
use crate::scan::ScanActor;
use crate::supervision::{Child, Link};
use crate::system::{Slot, System};

/// How often parked jobs look for the end of an outage.
const OUTAGE_POLL: Duration = Duration::from_millis(100);

/// How long a suspect runs before the next may join it. A file that kills an engine does so early.
const SUSPECTS_TURN: Duration = Duration::from_secs(1);

/// The part of a pool that outlives its restarts.
pub(crate) struct PoolShared {
    pub(crate) slot: Slot<Pool>,
    workers: Vec<Slot<Worker>>,
    /// A moving average of the time that one file takes.
    mean_scan_micros: AtomicU64,
    next_ticket: AtomicU64,
}

impl PoolShared {
    pub(crate) fn new(engine: EngineKind, workers: usize) -> Self {
        let (pool_kind, worker_kind) = match engine {
            EngineKind::Virus => (ActorKind::VirusPool, ActorKind::VirusEngine),
            EngineKind::Nsfw => (ActorKind::NsfwPool, ActorKind::NsfwEngine),
        };
        let worker = |number: usize| Slot {
            link: Link::default(),
            cell: Cell::new(
                format!("{worker_kind}_{number}"),
                worker_kind,
                Some(pool_kind.as_str()),
            ),
        };
        Self {
            slot: Slot::new(pool_kind),
            workers: (1..=workers).map(worker).collect(),
            mean_scan_micros: AtomicU64::new(0),
            next_ticket: AtomicU64::new(0),
        }
    }

    pub(crate) fn cells(&self) -> impl Iterator<Item = &Arc<Cell>> {
        std::iter::once(&self.slot.cell).chain(self.workers.iter().map(|worker| &worker.cell))
    }

    /// How long one account's `files` should take, with the half of the pool that it may use.
    pub(crate) fn estimate(&self, files: u64) -> Duration {
        let rounds: u64 = files.div_ceil(self.workers.len().div_ceil(2).max(1) as u64);
        Duration::from_micros(self.mean_scan_micros.load(Ordering::Relaxed).saturating_mul(rounds))
    }

    fn observe(&self, scan_time: Duration) {
        let sample = u64::try_from(scan_time.as_micros()).unwrap_or(u64::MAX);
        let mean: u64 = self.mean_scan_micros.load(Ordering::Relaxed);
        let updated: u64 = if mean == 0 { sample } else { mean - mean / 8 + sample / 8 };
        self.mean_scan_micros.store(updated, Ordering::Relaxed);
    }
}

/// A scan's claim on a job. A job is cancelled, or its result forgotten, with its last ticket.
pub(crate) struct Ticket {
    id: u64,
    pool: Link<Pool>,
}

impl Ticket {
    pub(crate) fn new(system: &System, engine: EngineKind) -> Self {
        let pool: &PoolShared = &system.pools[engine];
        Self { id: pool.next_ticket.fetch_add(1, Ordering::Relaxed), pool: pool.slot.link.clone() }
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.pool.tell(Leave(self.id));
    }
}

/// The worker starts once every copy of this has been dropped.
pub(crate) type StartGate = Arc<oneshot::Sender<()>>;

#[derive(Clone)]
pub(crate) struct Order {
    pub(crate) ticket: u64,
    pub(crate) engine: EngineKind,
    pub(crate) key: ScanKey,
    pub(crate) file: Hash,
    pub(crate) content: Arc<Content>,
    /// The engine has died once while it had this file.
    pub(crate) suspect: bool,
    /// The scan wants a [`StartGate`].
    pub(crate) gated: bool,
    pub(crate) scan: Addr<ScanActor>,
}

#[derive(Clone, Debug)]
pub(crate) enum Answer {
    Result(EngineResult),
    Fault(Fault),
    InputLost(String),
}

pub(crate) struct Submit {
    pub(crate) order: Order,
    pub(crate) reply: oneshot::Sender<Answer>,
}

struct Leave(u64);

impl Message for Submit {
    type Result = ();
}

impl Message for Leave {
    type Result = ();
}

pub(crate) struct Pool {
    system: Arc<System>,
    engine: EngineKind,
    jobs: Jobs,
    /// With their indexes into `PoolShared::workers`. The last to finish is the next to work.
    idle: Vec<(usize, Addr<Worker>)>,
    assigned: Vec<Option<JobId>>,
    watching_outage: bool,
    children: Vec<Child>,
}

impl Pool {
    pub(crate) fn new(system: Arc<System>, engine: EngineKind) -> Self {
        let assigned: Vec<Option<JobId>> = vec![None; system.pools[engine].workers.len()];
        let (jobs, idle, children) = Default::default();
        Self { system, engine, jobs, idle, assigned, watching_outage: false, children }
    }

    fn shared(&self) -> &PoolShared {
        &self.system.pools[self.engine]
    }

    fn is_engine_ready(&self) -> bool {
        self.system.scanners[self.engine].availability() == Availability::Ready
    }

    fn dispatch(&mut self, context: &mut Context<Self>) {
        while let Some(job) = self.jobs.next(self.idle.len()) {
            let rule = self.system.scanners[self.engine].cache_rule();
            let Some(run) = self.jobs.start(job, rule, self.is_engine_ready()) else { continue };
            let Some((index, worker)) = self.idle.pop() else { return self.jobs.requeue(job) };
            self.assigned[index] = Some(job);
            worker.do_send(run);
            if self.jobs.has_suspects_turn(job) {
                context.run_later(SUSPECTS_TURN, move |pool, context| {
                    pool.jobs.end_suspects_turn(job);
                    pool.dispatch(context);
                });
            }
        }
        let state: &str = match (self.jobs.parked(), self.idle.len() < self.assigned.len()) {
            (1.., _) => "waiting_for_engine",
            (0, true) => "busy",
            (0, false) => "idle",
        };
        self.shared().slot.cell.set_state(state, self.system.now());
        self.shared().slot.cell.set_queue_depth(self.jobs.waiting());
    }

    fn settle(&mut self, job: JobId, report: Report, context: &mut Context<Self>) {
        let scanned: Result<EngineResult, EngineError> = match report {
            Report::Scanned(scanned_job, scanned) => {
                // One file's verdict must never settle another. A new pool would start afresh.
                assert_eq!(scanned_job, job, "a worker answered for a job that it was not given");
                scanned
            }
            Report::Crashed => {
                Err(EngineError::Failed("The engine crashed on this file".to_owned()))
            }
            Report::Abandoned => Err(EngineError::Cancelled),
        };
        // An outage's cause names hosts and paths. It is for the operator, not for the uploader.
        let fault: Fault = match scanned {
            Ok(result) => return self.jobs.answer(job, Answer::Result(result)),
            Err(EngineError::InputLost(cause)) => {
                return self.jobs.answer(job, Answer::InputLost(cause));
            }
            Err(EngineError::Cancelled) => return self.jobs.requeue(job),
            Err(EngineError::Unavailable(_)) => {
                let ready: bool = self.is_engine_ready();
                if !self.system.is_down_past_grace(self.engine) && self.jobs.park(job, ready) {
                    return self.watch_outage(context);
                }
                Fault::Unavailable("The engine was down for too long".to_owned())
            }
            Err(EngineError::Interrupted(_)) => {
                Fault::Interrupted("The engine went away while it had this file".to_owned())
            }
            Err(error @ EngineError::OutOfRoom) => Fault::Interrupted(error.to_string()),
            Err(EngineError::Timeout(cause)) => Fault::TimedOut(cause),
            Err(EngineError::Failed(cause)) => Fault::Crashed(cause),
        };
        self.jobs.answer(job, Answer::Fault(fault));
    }

    fn watch_outage(&mut self, context: &mut Context<Self>) {
        if std::mem::replace(&mut self.watching_outage, true) {
            return;
        }
        context.run_later(OUTAGE_POLL, |pool, context| {
            pool.watching_outage = false;
            if pool.is_engine_ready() || pool.system.is_down_past_grace(pool.engine) {
                pool.jobs.unpark();
            } else if pool.jobs.parked() > 0 {
                pool.watch_outage(context);
            }
            pool.dispatch(context);
        });
    }
}

impl Actor for Pool {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let start = |index| worker::start(&self.system, self.engine, index, context.address());
        self.children = (0..self.assigned.len()).map(start).collect();
    }
}

impl Handler<Submit> for Pool {
    type Result = ();

    fn handle(&mut self, Submit { order, reply }: Submit, context: &mut Context<Self>) {
        tracing::trace!(scan_id = %order.key.scan, engine = %self.engine, "queueing");
        self.jobs.submit(order, reply, || self.system.scanners[self.engine].cache_rule());
        self.dispatch(context);
    }
}

impl Handler<Leave> for Pool {
    type Result = ();

    fn handle(&mut self, Leave(ticket): Leave, _: &mut Context<Self>) {
        self.jobs.leave(ticket);
        self.shared().slot.cell.set_queue_depth(self.jobs.waiting());
    }
}

impl Handler<WorkerNews> for Pool {
    type Result = ();

    fn handle(&mut self, news: WorkerNews, context: &mut Context<Self>) {
        if let Some(report) = news.report
            && let Some(job) = self.assigned[news.index].take()
        {
            self.settle(job, report, context);
        }
        self.idle.retain(|(index, _)| *index != news.index);
        self.idle.extend(news.idle.map(|worker| (news.index, worker)));
        self.dispatch(context);
    }
}

//! A pool's bookkeeping: which files wait, which run, and which scans want each.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cordon_domain::{AccountId, EngineResult, FairQueue, Hash};
use cordon_engines::CacheRule;
use tokio::sync::oneshot;

use super::worker::Run;
use super::{Answer, Order, StartGate};
use crate::scan::Started;

/// An engine that claims to be ready, yet keeps turning a file away, gets this many tries.
const MAX_REFUSALS_WHILE_READY: u32 = 50;

pub(super) type JobId = u64;

enum Stage {
    Waiting,
    Running {
        cancel: Arc<AtomicBool>,
        rule: Option<CacheRule>,
    },
    /// Kept until the scans that got it have committed it to the cache, for twins that come late.
    Done(EngineResult),
}

/// One file of one account, and the scans that share its result.
struct Job {
    file: (AccountId, Hash),
    stage: Stage,
    suspect: bool,
    refusals_while_ready: u32,
    unanswered: BTreeMap<u64, (Order, oneshot::Sender<Answer>)>,
    tickets: usize,
}

#[derive(Default)]
pub(super) struct Jobs {
    next_id: JobId,
    /// Ordered, so that a crashed pool's scans hear of it, and queue again, oldest first.
    jobs: BTreeMap<JobId, Job>,
    by_file: HashMap<(AccountId, Hash), JobId>,
    by_ticket: HashMap<u64, JobId>,
    /// These two may name jobs that were cancelled since; such entries are skipped.
    queue: FairQueue<AccountId, JobId>,
    suspects: FairQueue<AccountId, JobId>,
    parked: BTreeSet<JobId>,
    waiting: usize,
    running: HashMap<AccountId, usize>,
    suspects_turn: Option<JobId>,
}

impl Jobs {
    pub(super) fn waiting(&self) -> usize {
        self.waiting
    }

    pub(super) fn parked(&self) -> usize {
        self.parked.len()
    }

    pub(super) fn submit(
        &mut self,
        order: Order,
        reply: oneshot::Sender<Answer>,
        current_rule: impl Fn() -> Option<CacheRule>,
    ) {
        let file: (AccountId, Hash) = (order.key.account, order.file);
        // A twin that began under other signatures cannot speak for this upload.
        let twin: Option<JobId> = self.by_file.get(&file).copied().filter(|id| {
            self.jobs.get(id).is_some_and(|job| match &job.stage {
                Stage::Waiting => true,
                Stage::Running { rule, .. } => rule.is_some() && *rule == current_rule(),
                Stage::Done(result) => result.fingerprint == current_rule().map(|r| r.fingerprint),
            })
        });
        let id: JobId = twin.unwrap_or_else(|| self.create(file, order.suspect));
        let Some(job) = self.jobs.get_mut(&id) else { return };
        self.by_ticket.insert(order.ticket, id);
        job.tickets += 1;
        if let Stage::Done(result) = &job.stage {
            let _ = reply.send(Answer::Result(result.clone()));
            return;
        }
        if matches!(job.stage, Stage::Running { .. }) {
            order.scan.do_send(Started(order.engine, None));
        }
        job.unanswered.insert(order.ticket, (order, reply));
    }

    fn create(&mut self, file: (AccountId, Hash), suspect: bool) -> JobId {
        self.next_id += 1;
        let id: JobId = self.next_id;
        let (stage, unanswered) = (Stage::Waiting, BTreeMap::new());
        self.jobs.insert(
            id,
            Job { file, stage, suspect, refusals_while_ready: 0, unanswered, tickets: 0 },
        );
        self.by_file.insert(file, id);
        self.waiting += 1;
        self.enqueue(id);
        id
    }

    fn enqueue(&mut self, id: JobId) {
        match self.jobs.get(&id) {
            Some(job) if job.suspect => self.suspects.push(job.file.0, id),
            Some(job) => self.queue.push(job.file.0, id),
            None => {}
        }
    }

    /// The next job for one of `idle` workers.
    ///
    /// Accounts take turns, and an account gets another worker only while more are idle than it
    /// already has, so that long files of one account always leave a worker for the next.
    /// Suspects start one at a time: when a file kills the engine, those that died beside it are
    /// not retried beside it again.
    pub(super) fn next(&mut self, idle: usize) -> Option<JobId> {
        let may_take = |account| self.running.get(&account).copied().unwrap_or(0) < idle;
        if idle == 0 {
            return None;
        }
        let suspect = self.suspects_turn.is_none().then(|| self.suspects.pop(may_take)).flatten();
        suspect.or_else(|| self.queue.pop(may_take)).map(|(_, id)| id)
    }

    pub(super) fn has_suspects_turn(&self, id: JobId) -> bool {
        self.suspects_turn == Some(id)
    }

    pub(super) fn end_suspects_turn(&mut self, id: JobId) {
        self.suspects_turn.take_if(|holder| *holder == id);
    }

    /// `None` if the job was cancelled while it waited. An engine that is not ready still gets
    /// the file, which may not need it, but its scans are not told that they have started.
    pub(super) fn start(
        &mut self,
        id: JobId,
        rule: Option<CacheRule>,
        engine_is_ready: bool,
    ) -> Option<Run> {
        let job: &mut Job = self.jobs.get_mut(&id)?;
        let (first, _) = job.unanswered.values().next()?;
        let (gate, opened) = oneshot::channel();
        let gate: StartGate = Arc::new(gate);
        let cancel: Arc<AtomicBool> = Arc::default();
        for (order, _) in job.unanswered.values().filter(|_| engine_is_ready) {
            order.scan.do_send(Started(order.engine, order.gated.then(|| Arc::clone(&gate))));
        }
        job.stage = Stage::Running { cancel: Arc::clone(&cancel), rule };
        self.waiting -= 1;
        *self.running.entry(job.file.0).or_default() += 1;
        self.suspects_turn = self.suspects_turn.or(job.suspect.then_some(id));
        Some(Run {
            job: id,
            scan: first.key.scan,
            content: Arc::clone(&first.content),
            cancel,
            opened,
        })
    }

    pub(super) fn answer(&mut self, id: JobId, answer: Answer) {
        let Some(job) = self.stop_running(id) else { return };
        for (_, (_, reply)) in std::mem::take(&mut job.unanswered) {
            let _ = reply.send(answer.clone());
        }
        match answer {
            Answer::Result(result) if result.is_cacheable() => job.stage = Stage::Done(result),
            _ => self.remove(id),
        }
    }

    pub(super) fn requeue(&mut self, id: JobId) {
        if self.stop_running(id).is_some() {
            self.waiting += 1;
            self.enqueue(id);
        }
    }

    /// Sets the job aside until [`Self::unpark`]. False if it should be given up instead.
    pub(super) fn park(&mut self, id: JobId, engine_says_ready: bool) -> bool {
        if let Some(job) = self.jobs.get_mut(&id) {
            job.refusals_while_ready += u32::from(engine_says_ready);
            if job.refusals_while_ready > MAX_REFUSALS_WHILE_READY {
                return false;
            }
        }
        if self.stop_running(id).is_some() {
            self.waiting += 1;
            self.parked.insert(id);
        }
        true
    }

    pub(super) fn unpark(&mut self) {
        for id in std::mem::take(&mut self.parked) {
            self.enqueue(id);
        }
    }

    pub(super) fn leave(&mut self, ticket: u64) {
        let Some(id) = self.by_ticket.remove(&ticket) else { return };
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.unanswered.remove(&ticket);
        job.tickets -= 1;
        match &job.stage {
            _ if job.tickets > 0 => {}
            Stage::Running { cancel, .. } => {
                cancel.store(true, Ordering::Relaxed);
                let file: (AccountId, Hash) = job.file;
                self.forget_file(file, id);
            }
            Stage::Waiting => {
                self.waiting -= 1;
                self.parked.remove(&id);
                self.remove(id);
            }
            Stage::Done(_) => self.remove(id),
        }
    }

    /// Frees the job's worker share. `None` if nobody wants the job any more.
    fn stop_running(&mut self, id: JobId) -> Option<&mut Job> {
        self.end_suspects_turn(id);
        let job: &mut Job = self.jobs.get_mut(&id)?;
        job.stage = Stage::Waiting;
        if let Some(running) = self.running.get_mut(&job.file.0) {
            *running -= 1;
        }
        if job.tickets == 0 {
            self.remove(id);
        }
        self.jobs.get_mut(&id)
    }

    fn remove(&mut self, id: JobId) {
        if let Some(job) = self.jobs.remove(&id) {
            self.forget_file(job.file, id);
        }
    }

    fn forget_file(&mut self, file: (AccountId, Hash), id: JobId) {
        if self.by_file.get(&file) == Some(&id) {
            self.by_file.remove(&file);
        }
    }
}

//! A pool's bookkeeping: which files wait, which run, and which scans want each.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use cordon_domain::{AccountId, CheckOptions, EngineKind, EngineResult, FileInfo, Hash};
use cordon_engines::CacheRule;
use cordon_memory::{MIB, MemoryBudget, Reservation, SMALL_WORK_BYTES};
use tokio::sync::oneshot;

use super::durations::{DurationEstimates, FileKind};
use super::queue::{JobId, Lane, Position, Queue};
use super::worker::Run;
use super::{JobOutcome, JobRequest, JobStarted};

/// What a job is first given. The engine asks for more if the file needs it.
const FIRST_RESERVATION_BYTES: u64 = 32 * MIB;
/// An engine that claims to be ready, yet keeps turning a file away, gets this many tries.
const MAX_REFUSALS_WHILE_READY: u32 = 50;

enum Stage {
    Waiting,
    Running {
        /// Dropping it cancels the run.
        wanted: Option<oneshot::Sender<()>>,
        rule: Option<CacheRule>,
    },
    /// Kept until the scans that got it have committed it to the cache, for twins that come late.
    Done(EngineResult),
}

/// One file of one account, and the scans that share its result.
struct Job {
    place: Position,
    hash: Hash,
    options: CheckOptions,
    kind: FileKind,
    stage: Stage,
    memory_bytes: u64,
    refusals_while_ready: u32,
    unanswered: BTreeMap<u64, (JobRequest, oneshot::Sender<JobOutcome>)>,
    tickets: usize,
}

pub(super) struct Jobs {
    engine: EngineKind,
    memory: Arc<MemoryBudget>,
    next_id: JobId,
    /// Ordered, so that a crashed pool's scans hear of it, and queue again, oldest first.
    jobs: BTreeMap<JobId, Job>,
    by_file: HashMap<(AccountId, Hash), JobId>,
    by_ticket: HashMap<u64, JobId>,
    queue: Queue,
    parked: BTreeSet<JobId>,
    /// The job that was first refused its memory. It keeps a place in the budget's line.
    starved: Option<(JobId, Reservation)>,
    /// How many jobs have no answer yet.
    open: BTreeMap<AccountId, BTreeMap<FileKind, u32>>,
    durations: DurationEstimates,
}

impl Jobs {
    pub(super) fn new(engine: EngineKind, queue: Queue, memory: Arc<MemoryBudget>) -> Self {
        let (next_id, jobs, by_file, by_ticket, parked, starved, open, durations) =
            Default::default();
        Self {
            engine,
            memory,
            next_id,
            jobs,
            by_file,
            by_ticket,
            queue,
            parked,
            starved,
            open,
            durations,
        }
    }

    pub(super) fn waiting(&self) -> usize {
        self.queue.len() + self.parked.len()
    }

    pub(super) fn has_parked(&self) -> bool {
        !self.parked.is_empty()
    }

    /// The job's file, and whether it was tried as a suspect.
    pub(super) fn file_of(&self, id: JobId) -> Option<(Hash, bool)> {
        self.jobs.get(&id).map(|job| (job.hash, job.place.lane == Lane::Suspected))
    }

    pub(super) fn submit(
        &mut self,
        order: JobRequest,
        reply: oneshot::Sender<JobOutcome>,
        current_rule: Option<CacheRule>,
    ) {
        // A twin that began under other signatures cannot speak for this upload.
        let twin = self.by_file.get(&(order.key.account, order.file.hash)).copied().filter(|id| {
            self.jobs.get(id).is_some_and(|job| match &job.stage {
                _ if job.options != order.options => false,
                Stage::Waiting => true,
                Stage::Running { rule, .. } => rule.is_some() && *rule == current_rule,
                Stage::Done(result) => {
                    result.fingerprint
                        == current_rule.map(|rule| job.options.fingerprint(rule.fingerprint))
                }
            })
        });
        let id = twin
            .unwrap_or_else(|| self.create(order.key.account, &order.file, order.options.clone()));
        self.by_ticket.insert(order.ticket, id);
        if order.is_awaited {
            self.prioritize(order.ticket);
        }
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.tickets += 1;
        match &job.stage {
            Stage::Done(result) => return drop(reply.send(JobOutcome::Result(result.clone()))),
            Stage::Running { .. } => {
                order.scan.do_send(JobStarted { engine: self.engine, gate: None })
            }
            Stage::Waiting => {}
        }
        job.unanswered.insert(order.ticket, (order, reply));
    }

    fn create(&mut self, account: AccountId, file: &FileInfo, options: CheckOptions) -> JobId {
        self.next_id += 1;
        let kind = FileKind::of(file);
        let lane = if kind.looks_long() { Lane::Long } else { Lane::Short };
        let place = Position { account, lane, is_backlog: true, job: self.next_id };
        self.durations.note(&kind);
        *self.open.entry(account).or_default().entry(kind.clone()).or_default() += 1;
        let job = Job {
            place,
            hash: file.hash,
            options,
            kind,
            stage: Stage::Waiting,
            memory_bytes: FIRST_RESERVATION_BYTES,
            refusals_while_ready: 0,
            unanswered: BTreeMap::new(),
            tickets: 0,
        };
        self.jobs.insert(place.job, job);
        self.by_file.insert((account, file.hash), place.job);
        self.queue.push(place);
        place.job
    }

    pub(super) fn prioritize(&mut self, ticket: u64) {
        if let Some(id) = self.by_ticket.get(&ticket) {
            self.move_job(*id, |place| place.is_backlog = false);
        }
    }

    /// False if it is a suspect already.
    pub(super) fn suspect(&mut self, id: JobId) -> bool {
        let is_news = self.file_of(id).is_some_and(|(_, is_suspect)| !is_suspect);
        self.move_job(id, |place| place.lane = Lane::Suspected);
        is_news
    }

    fn move_job(&mut self, id: JobId, change: impl FnOnce(&mut Position)) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let was_queued = self.queue.remove(&job.place);
        change(&mut job.place);
        if was_queued {
            self.queue.push(job.place);
        }
    }

    /// The job for an idle worker, and its memory.
    pub(super) fn next(&mut self) -> Option<(JobId, Reservation)> {
        let needs = |id: &JobId| self.jobs.get(id).map_or(0, |job| job.memory_bytes);
        if let Some(fed) = self.starved.take_if(|(id, memory)| memory.try_hold(needs(id))) {
            return Some(fed);
        }
        for Position { job, lane, .. } in self.queue.candidates() {
            let memory = self.memory.reservation();
            if lane == Lane::Long {
                memory.mark_long();
            }
            if self.starved.as_ref().is_none_or(|(id, _)| *id != job)
                && memory.try_hold(needs(&job))
            {
                return Some((job, memory));
            }
            self.starved.get_or_insert((job, memory));
        }
        None
    }

    /// An engine that is not ready still gets the file, which may not need it, but its scans are
    /// not told that they have started.
    pub(super) fn start(
        &mut self,
        id: JobId,
        memory: Reservation,
        rule: Option<CacheRule>,
        is_engine_ready: bool,
    ) -> Option<Run> {
        let job = self.jobs.get_mut(&id)?;
        let (first, _) = job.unanswered.values().next()?;
        let ((gate, opened), (wanted, cancelled)) = (oneshot::channel(), oneshot::channel());
        let gate = Arc::new(gate);
        for (order, _) in job.unanswered.values().filter(|_| is_engine_ready) {
            order.scan.do_send(JobStarted { engine: self.engine, gate: Some(gate.clone()) });
        }
        job.stage = Stage::Running { wanted: Some(wanted), rule };
        self.queue.start(job.place);
        let copies = job.unanswered.values().map(|(order, _)| order.content.clone()).collect();
        Some(Run {
            job: id,
            scan: first.key,
            options: first.options.clone(),
            copies,
            memory,
            opened,
            cancelled,
        })
    }

    /// Frees a worker and its memory, if short work is owed them. The job starts again as long work.
    pub(super) fn evict_if_due(&mut self, has_idle_worker: bool) {
        let victim = self.queue.job_to_evict(has_idle_worker).and_then(|id| self.jobs.get_mut(&id));
        if let Some(Job { place, stage: Stage::Running { wanted, .. }, .. }) = victim {
            (place.lane, *wanted) = (Lane::Long, None);
        }
    }

    pub(super) fn answer(&mut self, id: JobId, answer: JobOutcome) {
        let taken = self.queue.finish(id);
        self.close(id);
        let Some(job) = self.jobs.get_mut(&id) else { return };
        for (_, (_, reply)) in std::mem::take(&mut job.unanswered) {
            let _ = reply.send(answer.clone());
        }
        if let (JobOutcome::Result(_), Some(taken)) = (&answer, taken) {
            self.durations.observe(&job.kind, taken);
        }
        match answer {
            JobOutcome::Result(result) if result.is_cacheable() && job.tickets > 0 => {
                job.stage = Stage::Done(result)
            }
            _ => self.remove(id),
        }
    }

    pub(super) fn requeue(&mut self, id: JobId) {
        if let Some(place) = self.stop_running(id) {
            self.queue.push(place);
        }
    }

    pub(super) fn requeue_for_memory(&mut self, id: JobId, bytes: u64) {
        if let Some(job) = self.jobs.get_mut(&id) {
            // Always more than before, so that the tries end.
            job.memory_bytes = bytes.max(job.memory_bytes + job.memory_bytes / 4);
            if job.place.lane == Lane::Short && job.memory_bytes > SMALL_WORK_BYTES {
                job.place.lane = Lane::Large;
            }
        }
        self.requeue(id);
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
            self.parked.insert(id);
        }
        true
    }

    pub(super) fn unpark(&mut self) {
        for job in std::mem::take(&mut self.parked).iter().filter_map(|id| self.jobs.get(id)) {
            self.queue.push(job.place);
        }
    }

    pub(super) fn leave(&mut self, ticket: u64) {
        let Some(id) = self.by_ticket.remove(&ticket) else { return };
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.unanswered.remove(&ticket);
        job.tickets -= 1;
        match &mut job.stage {
            _ if job.tickets > 0 => {}
            // Without a rule it takes no new twin, and it goes when its worker reports.
            Stage::Running { wanted, rule } => (*wanted, *rule) = (None, None),
            Stage::Waiting => {
                self.close(id);
                self.remove(id);
            }
            Stage::Done(_) => self.remove(id),
        }
    }

    /// From the account's own work of the same length, and the workers that it has for that.
    /// Accounts take turns, so another's backlog is neither counted nor revealed.
    pub(super) fn estimate(&self, account: AccountId, file: &FileInfo) -> Duration {
        let kind = FileKind::of(file);
        if !self.durations.has_seen_type_of(&kind) {
            return self.durations.expected(&kind);
        }
        let open = self.open.get(&account).into_iter().flatten();
        let alike = open.filter(|(other, _)| other.looks_long() == kind.looks_long());
        let mut work: Duration =
            alike.map(|(other, count)| self.durations.expected(other) * *count).sum();
        if !self.by_file.contains_key(&(account, file.hash)) {
            work += self.durations.expected(&kind);
        }
        let is_alike = |place: &Position| {
            place.account == account && (place.lane == Lane::Long) == kind.looks_long()
        };
        let workers = self.queue.count_running(|place, _| is_alike(place));
        self.durations.expected(&kind).max(work / workers.max(1) as u32)
    }

    /// Its place in line. `None` if nobody wants the job any more.
    fn stop_running(&mut self, id: JobId) -> Option<Position> {
        self.queue.finish(id);
        let job = self.jobs.get_mut(&id)?;
        job.stage = Stage::Waiting;
        if job.tickets > 0 {
            return Some(job.place);
        }
        self.close(id);
        self.remove(id);
        None
    }

    /// Takes a job that needs no more work out of every line and count.
    fn close(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(&id) else { return };
        self.queue.remove(&job.place);
        self.parked.remove(&id);
        self.starved.take_if(|(starved, _)| *starved == id);
        if let Some(count) =
            self.open.get_mut(&job.place.account).and_then(|open| open.get_mut(&job.kind))
        {
            *count -= 1;
        }
    }

    fn remove(&mut self, id: JobId) {
        let Some(job) = self.jobs.remove(&id) else { return };
        if self.by_file.get(&(job.place.account, job.hash)) == Some(&id) {
            self.by_file.remove(&(job.place.account, job.hash));
        }
    }
}

#[cfg(test)]
mod tests;

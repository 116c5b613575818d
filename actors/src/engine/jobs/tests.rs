use actix::{Actor, Context, Handler};
use cordon_domain::{Evidence, Fingerprint, ScanId, ScanKey, Timestamp, UploadId};

use super::*;

const RULE: Option<CacheRule> = Some(CacheRule { fingerprint: Fingerprint(1), max_age: None });

struct Scan;

impl Actor for Scan {
    type Context = Context<Self>;
}

impl Handler<JobStarted> for Scan {
    type Result = ();

    fn handle(&mut self, _: JobStarted, _: &mut Context<Self>) {}
}

fn jobs() -> Jobs {
    Jobs::new(EngineKind("test"), Queue::new(4, 4), MemoryBudget::new(1024 * MIB))
}

/// A file's name is also its content and its media type.
fn submit(
    jobs: &mut Jobs,
    ticket: u64,
    account: u128,
    name: &str,
) -> oneshot::Receiver<JobOutcome> {
    let file = FileInfo {
        upload: UploadId(0),
        hash: Hash::of(name.as_bytes()),
        size_bytes: 100,
        name: None,
        media_type: name.into(),
        received_at: Timestamp(0),
    };
    let key = ScanKey { account: AccountId(account), scan: ScanId(ticket.into()) };
    let scan = actix::AsyncContext::address(&Context::<Scan>::new()).recipient();
    let (reply, answer) = oneshot::channel();
    jobs.submit(
        JobRequest {
            options: Default::default(),
            ticket,
            key,
            file,
            content: Default::default(),
            is_awaited: false,
            scan,
        },
        reply,
        RULE,
    );
    answer
}

fn start(jobs: &mut Jobs) -> Option<Run> {
    let (job, memory) = jobs.next()?;
    jobs.start(job, memory, RULE, true)
}

/// The tickets of all that can start.
fn start_all(jobs: &mut Jobs) -> Vec<u128> {
    std::iter::from_fn(|| start(jobs)).map(|run| run.scan.scan.0).collect()
}

fn result() -> JobOutcome {
    let fingerprint = Some(Fingerprint(1));
    JobOutcome::Result(EngineResult {
        contents: Default::default(),
        unlisted_gaps: 0,
        parts: Default::default(),
        hashes: Vec::new(),
        evidence: Evidence::Virus(None),
        gaps: Vec::new(),
        version: String::new(),
        fingerprint,
    })
}

#[test]
fn accounts_take_turns_and_an_awaited_job_leads_its_own() {
    let mut jobs = jobs();
    for (ticket, account) in [(1, 1), (2, 1), (3, 1), (4, 2)] {
        submit(&mut jobs, ticket, account, &ticket.to_string());
    }
    jobs.prioritize(3);
    assert_eq!(start_all(&mut jobs), [3, 4, 1, 2]);
}

#[test]
fn long_jobs_leave_a_worker_free() {
    let mut jobs = jobs();
    for ticket in 1..=5 {
        submit(&mut jobs, ticket, ticket.into(), "video/mp4");
    }
    assert_eq!(start_all(&mut jobs), [1, 2, 3]);
}

#[test]
fn twins_share_one_run_but_only_within_an_account() {
    let mut jobs = jobs();
    let mut answers = [(1, 1), (2, 1), (3, 2)]
        .map(|(ticket, account)| submit(&mut jobs, ticket, account, "same"));
    assert_eq!(start_all(&mut jobs), [1, 3]);
    jobs.answer(1, result());
    assert_eq!(answers.each_mut().map(|answer| answer.try_recv().is_ok()), [true, true, false]);
}

#[test]
fn a_run_is_cancelled_with_its_last_ticket_and_leaves_nothing() {
    let mut jobs = jobs();
    let _answers = [1, 2].map(|ticket| submit(&mut jobs, ticket, 1, "same"));
    let mut run = start(&mut jobs).expect("a run");
    jobs.leave(1);
    assert_eq!(run.cancelled.try_recv(), Err(oneshot::error::TryRecvError::Empty));
    jobs.leave(2);
    assert_eq!(run.cancelled.try_recv(), Err(oneshot::error::TryRecvError::Closed));
    jobs.requeue(run.job);
    assert_eq!((jobs.waiting(), jobs.jobs.len(), jobs.by_file.len()), (0, 0, 0));
}

#[test]
fn a_job_that_waits_for_memory_lets_small_ones_pass_and_starts_when_there_is_room() {
    let mut jobs = jobs();
    let other_work = jobs.memory.reservation();
    assert!(other_work.try_hold(400 * MIB));
    submit(&mut jobs, 1, 1, "large");
    assert_eq!(start_all(&mut jobs), [1]);
    jobs.requeue_for_memory(1, 400 * MIB);
    submit(&mut jobs, 2, 1, "small");
    assert_eq!(start_all(&mut jobs), [2]);
    drop(other_work);
    assert_eq!(start_all(&mut jobs), [1]);
}

#[test]
fn suspects_start_one_at_a_time() {
    let mut jobs = jobs();
    for ticket in 1..=3 {
        submit(&mut jobs, ticket, 1, &ticket.to_string());
    }
    assert!(jobs.suspect(1) && jobs.suspect(2) && !jobs.suspect(2));
    assert_eq!(start_all(&mut jobs), [1, 3]);
    jobs.answer(1, result());
    assert_eq!(start_all(&mut jobs), [2]);
}

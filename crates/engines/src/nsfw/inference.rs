//! One thread per core, classifying pictures in the order in which they were handed in.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::model::Model;
use crate::{EngineError, background};

const CANCEL_CHECK_INTERVAL: Duration = Duration::from_millis(50);

type Scores = Result<Vec<f32>, EngineError>;

struct Job {
    rgb: Vec<u8>,
    reply: SyncSender<Scores>,
    /// Dead once the scan has given up.
    ticket: Weak<()>,
}

pub(super) struct Inference {
    /// `None` once stopped.
    queue: Mutex<Option<VecDeque<Job>>>,
    job_added: Condvar,
    threads: usize,
}

/// A picture whose scores are on their way.
pub(super) struct Ticket {
    reply: Receiver<Scores>,
    _wanted: Arc<()>,
}

impl Inference {
    pub fn start(model: Model) -> std::io::Result<Arc<Self>> {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let inference = Arc::new(Self {
            queue: Mutex::new(Some(VecDeque::new())),
            job_added: Condvar::new(),
            threads,
        });
        let model = Arc::new(model);
        for _ in 0..threads {
            let (shared, model) = (inference.clone(), model.clone());
            background::spawn("classifier", move || shared.work(&model))
                .inspect_err(|_| inference.stop())?;
        }
        Ok(inference)
    }

    /// How many tickets one scan may hold: enough to fill idle cores, and so few that another
    /// scan's picture waits for one round at most.
    pub fn tickets_per_scan(&self) -> usize {
        self.threads
    }

    pub fn submit(&self, rgb: Vec<u8>) -> Ticket {
        let ((reply, receiver), wanted) = (sync_channel(1), Arc::new(()));
        if let Some(queue) = &mut *self.queue.lock() {
            queue.push_back(Job { rgb, reply, ticket: Arc::downgrade(&wanted) });
            self.job_added.notify_one();
        }
        Ticket { reply: receiver, _wanted: wanted }
    }

    pub fn stop(&self) {
        *self.queue.lock() = None;
        self.job_added.notify_all();
    }

    fn work(&self, model: &Model) {
        while let Some(job) = self.next_job() {
            let scores = match catch_unwind(AssertUnwindSafe(|| model.classify(&job.rgb))) {
                Ok(scores) => scores.map_err(|error| format!("the classifier failed: {error:#}")),
                Err(_) => Err("the classifier crashed".into()),
            };
            let _ = job.reply.send(scores.map_err(EngineError::Failed));
        }
    }

    fn next_job(&self) -> Option<Job> {
        let mut queue = self.queue.lock();
        loop {
            match queue.as_mut()?.pop_front() {
                Some(job) if job.ticket.strong_count() > 0 => return Some(job),
                Some(_) => {}
                None => self.job_added.wait(&mut queue),
            }
        }
    }
}

impl Ticket {
    pub fn wait(self, cancel: &AtomicBool) -> Scores {
        while !cancel.load(Ordering::Relaxed) {
            match self.reply.recv_timeout(CANCEL_CHECK_INTERVAL) {
                Ok(scores) => return scores,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(EngineError::Interrupted("the engine is shutting down".into()));
                }
            }
        }
        Err(EngineError::Cancelled)
    }
}

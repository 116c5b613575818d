//! One thread per core, classifying pictures in the order in which they were handed in.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Weak};
use std::time::Duration;

use lru::LruCache;
use parking_lot::{Condvar, Mutex};
use sha2::{Digest, Sha256};

use crate::{EngineError, background};

const CANCEL_CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// About 2 MB.
const REMEMBERED_PICTURES: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();

/// Covers the account too, so that the time of a scan tells nothing of another's pictures.
type PictureKey = [u8; 32];
type Scores = Result<Vec<f32>, EngineError>;

struct Job {
    key: PictureKey,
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
    /// Logos and letterheads recur from one file to the next.
    recent: Mutex<LruCache<PictureKey, Vec<f32>>>,
}

/// A picture whose scores are on their way.
pub(super) struct PendingScores {
    reply: Receiver<Scores>,
    _wanted: Arc<()>,
}

impl Inference {
    pub fn start(
        classify: impl Fn(&[u8]) -> Result<Vec<f32>, String> + Send + Sync + 'static,
    ) -> std::io::Result<Arc<Self>> {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let inference = Arc::new(Self {
            queue: Mutex::new(Some(VecDeque::new())),
            job_added: Condvar::new(),
            threads,
            recent: Mutex::new(LruCache::new(REMEMBERED_PICTURES)),
        });
        let classify = Arc::new(classify);
        for _ in 0..threads {
            let (shared, classify) = (inference.clone(), classify.clone());
            background::spawn("classifier", move || shared.work(&*classify))
                .inspect_err(|_| inference.stop())?;
        }
        Ok(inference)
    }

    /// How many tickets one scan may hold: enough to fill idle cores, and so few that another
    /// scan's picture waits for one round at most.
    pub fn tickets_per_scan(&self) -> usize {
        self.threads
    }

    pub fn submit(&self, account: u128, rgb: Vec<u8>) -> PendingScores {
        let ((reply, receiver), wanted) = (sync_channel(1), Arc::new(()));
        let key: PictureKey =
            Sha256::new_with_prefix(account.to_le_bytes()).chain_update(&rgb).finalize().into();
        let known = self.recent.lock().get(&key).cloned();
        if let Some(scores) = known {
            let _ = reply.send(Ok(scores));
        } else if let Some(queue) = &mut *self.queue.lock() {
            queue.push_back(Job { key, rgb, reply, ticket: Arc::downgrade(&wanted) });
            self.job_added.notify_one();
        }
        PendingScores { reply: receiver, _wanted: wanted }
    }

    pub fn stop(&self) {
        *self.queue.lock() = None;
        self.job_added.notify_all();
    }

    fn work(&self, classify: &impl Fn(&[u8]) -> Result<Vec<f32>, String>) {
        while let Some(job) = self.next_job() {
            let scores = match catch_unwind(AssertUnwindSafe(|| classify(&job.rgb))) {
                Ok(scores) => scores.map_err(|error| format!("the classifier failed: {error}")),
                Err(_) => Err("the classifier crashed".into()),
            };
            if let Ok(scores) = &scores {
                self.recent.lock().put(job.key, scores.clone());
            }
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

impl PendingScores {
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

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU32;

    use super::*;

    #[test]
    fn a_picture_is_classified_once_for_each_account() {
        let calls = AtomicU32::new(0);
        let count = move |_: &[u8]| Ok(vec![calls.fetch_add(1, Ordering::Relaxed) as f32]);
        let inference = Inference::start(count).unwrap();
        let call_that_scored = |(account, pixel)| {
            inference.submit(account, vec![pixel]).wait(&AtomicBool::new(false)).unwrap()[0]
        };
        let pictures = [(1, 7), (1, 8), (1, 7), (2, 7), (2, 7)];
        assert_eq!(pictures.map(call_that_scored), [0.0, 1.0, 0.0, 2.0, 2.0]);
        inference.stop();
    }
}

//! Listing a bucket, to find the objects that still need something.

use std::rc::Rc;

use cordon_domain::Stamp;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::object::is_folder;
use super::s3::Page;
use super::{Bucket, ConnectedBucket, OBJECTS_AT_ONCE, OUTAGE_PAUSE};
use crate::TransferError;
use crate::support::watched::Watched;

const PAGE_OBJECTS: usize = 1000;

/// How one sweep's objects stand.
#[derive(Default)]
struct SweepProgress {
    under_way: u64,
    left: u64,
}

struct Task {
    key: String,
    listed: Option<Stamp>,
    tally: Rc<Watched<SweepProgress>>,
}

impl ConnectedBucket {
    /// The workers outlast each sweep, so that a slow object does not hold up the next.
    pub(super) async fn keep_sweeping(&self) {
        let (tasks, mut queued) = mpsc::channel(1);
        let work = async |Task { key, listed, tally }: Task| {
            let is_done = self.process(&key, listed.as_ref()).await;
            if !is_done && listed.is_none() {
                self.bucket.note_missed(key);
            }
            tally.update(|tally| {
                tally.under_way -= 1;
                tally.left += u64::from(!is_done);
            });
        };
        let workers = stream::poll_fn(|task| queued.poll_recv(task))
            .for_each_concurrent(OBJECTS_AT_ONCE, work);
        let sweeps = async {
            loop {
                self.sweep_and_pause(&tasks).await;
            }
        };
        tokio::join!(biased; workers, sweeps);
    }

    async fn sweep_and_pause(&self, tasks: &mpsc::Sender<Task>) {
        let Bucket { settings, status, sweep_wanted, .. } = &*self.bucket;
        status.set_state("sweeping");
        let tally = Rc::default();
        let listed = self.sweep(tasks, &tally).await;
        let pause = settings.sweep_interval;
        let next = Instant::now() + if listed.is_ok() { pause } else { pause.min(OUTAGE_PAUSE) };
        match listed {
            Ok(()) => {
                let _ = timeout_at(next, tally.until(|tally| (tally.under_way == 0).then_some(())))
                    .await;
                let left = tally.read(|tally| tally.left + tally.under_way);
                status.set_state(if left == 0 { "idle" } else { "behind" });
                self.cordon
                    .metrics()
                    .observe_sweep(&settings.name, Some((self.cordon.now(), left)));
            }
            Err(error) => self.bucket.report_outage(&error),
        }
        status.end_work();
        let _ = timeout_at(next, sweep_wanted.notified()).await;
    }

    /// Hands out every key that needs something. It holds one page of the listing at a time.
    async fn sweep(
        &self,
        tasks: &mpsc::Sender<Task>,
        tally: &Rc<Watched<SweepProgress>>,
    ) -> Result<(), TransferError> {
        let Bucket { settings, status, missed, .. } = &*self.bucket;
        let (address, started) = (&settings.address, self.cordon.now());
        let hand_out = async |key: String, listed: Option<Stamp>| {
            if !self.claimed.read(|claimed| claimed.contains(&key)) {
                tally.update(|tally| tally.under_way += 1);
                let _ = tasks.send(Task { key, listed, tally: Rc::clone(tally) }).await;
            }
        };
        // A listing lacks the keys whose originals have been moved, and on MinIO some others.
        let mut unlisted = missed.lock().clone();
        unlisted.extend(self.open_moves(None)?.into_iter().map(|(version, _)| version.key));
        let (mut from, mut count) = (None, 0);
        loop {
            let list = async || {
                self.s3.list(&address.bucket, &address.prefix, from.as_deref(), PAGE_OBJECTS).await
            };
            let Page { objects, next, .. } = self.retry(list).await?;
            count += objects.len();
            status.begin_work(format!("sweeping, with {count} objects listed"), started);
            for (key, stamp) in objects {
                if !address.covers(&key) || is_folder(&key, stamp.size_bytes) {
                    continue;
                }
                missed.lock().remove(&key);
                let Some(need) = self.need(self.record(&self.version(&key, &stamp))?.as_ref())
                else {
                    continue;
                };
                // While the account's quota is used up or an engine is down, an object costs no request.
                match self.cordon.admissible_account(settings, need) {
                    Ok(_) => {
                        unlisted.remove(&key);
                        hand_out(key, Some(stamp)).await;
                    }
                    Err(refusal) => {
                        status.set_error(format!("objects are waiting: {refusal}"));
                        tally.update(|tally| tally.left += 1);
                    }
                }
            }
            from = next;
            if from.is_none() {
                break;
            }
        }
        for key in unlisted {
            if missed.lock().remove(&key) || !self.open_moves(Some(&key))?.is_empty() {
                hand_out(key, None).await;
            }
        }
        Ok(())
    }
}

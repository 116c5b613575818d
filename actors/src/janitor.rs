//! Deletes scans past their retention, finishes erasing accounts, rids the database's files of what
//! was erased, and stores when keys were used.

use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, AsyncContext, Context, WrapFuture};
use cordon_domain::Timestamp;
use tokio::time::{Instant, sleep};

use crate::support::status::ActorStatus;
use crate::{Cordon, Error};

const ROUND_PAUSE: Duration = Duration::from_secs(3600);
const KEY_USES_PAUSE: Duration = Duration::from_secs(2);
const COMPACTION_PAUSE: Duration = Duration::from_secs(5);
const FAILED_COMPACTION_PAUSE: Duration = Duration::from_secs(300);
/// It rests this many times as long as a compaction took, so that steady erasures cost little.
const COMPACTION_REST: u32 = 10;

#[derive(Clone)]
pub(crate) struct Janitor {
    pub(crate) cordon: Cordon,
    pub(crate) status: Arc<ActorStatus>,
    pub(crate) retention: Option<Duration>,
}

impl Actor for Janitor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let janitor = self.clone();
        let work = async move {
            _ = tokio::join!(
                janitor.keep_erasing(),
                janitor.keep_compacting(),
                janitor.keep_saving_key_uses()
            )
        };
        context.spawn(work.into_actor(self));
    }
}

impl Janitor {
    async fn keep_saving_key_uses(&self) {
        loop {
            sleep(KEY_USES_PAUSE).await;
            self.cordon.save_key_uses().await;
        }
    }

    async fn keep_compacting(&self) {
        loop {
            sleep(COMPACTION_PAUSE).await;
            if !self.cordon.store().needs_compaction().unwrap_or(false) {
                continue;
            }
            let started = Instant::now();
            self.status.begin_work("compacting the database".to_owned(), self.cordon.now());
            let compacted = self.cordon.compact().await;
            self.status.end_work();
            if let Err(error) = compacted {
                tracing::error!(%error, "could not compact the database, whose files still hold erased records");
                self.status.set_error(format!("cannot compact the database: {error}"));
                sleep(FAILED_COMPACTION_PAUSE).await;
            }
            sleep(started.elapsed() * COMPACTION_REST).await;
        }
    }

    async fn keep_erasing(&self) {
        loop {
            self.status.set_state("erasing");
            if let Err(error) = self.erase().await {
                tracing::error!(%error, "could not erase what is due");
                self.status.set_error(error.to_string());
            }
            self.status.set_state("idle");
            sleep(ROUND_PAUSE).await;
        }
    }

    async fn erase(&self) -> Result<(), Error> {
        let now = self.cordon.now();
        let cutoff =
            self.retention.map(|age| Timestamp(now.0.saturating_sub(age.as_millis() as u64)));
        for account in self.cordon.store().accounts()? {
            if account.is_erased {
                self.cordon.purge(account.id).await?;
            } else if let Some(cutoff) = cutoff
                && let scans @ 1.. = self.cordon.by_system().expire(account.id, cutoff).await?
            {
                tracing::info!(account_id = %account.id, scans, "deleted scans past scan.retention_days");
            }
        }
        Ok(())
    }
}

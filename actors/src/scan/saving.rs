//! Putting a scan's snapshot on disk: the upload first, then the record that names it.

use std::sync::Arc;

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use cordon_domain::Scan;
use cordon_store::{Commit, Content, Outcome, Refusal};

use super::ScanActor;
use crate::Error;
use crate::live::Ending;
use crate::system::System;

impl ScanActor {
    /// Commits the snapshot, then calls `then`. A new scan that cannot be stored is refused;
    /// one that was accepted waits for the disk to recover.
    pub(super) fn save(
        &mut self,
        context: &mut Context<Self>,
        then: impl FnOnce(&mut Self, Arc<Scan>, &mut Context<Self>) + 'static,
    ) {
        let Some(scan) = self.next_snapshot() else { return };
        let (system, saved) = (Arc::clone(&self.system), Arc::clone(&scan));
        let draft = self.live.belongings.lock().draft.clone();
        let content: Option<Arc<Content>> = self.content();
        let commit = async move {
            let Some(draft) = draft else {
                return Ok(system.commit_eventually(Commit::Advance(scan)).await);
            };
            persist_if_needed(&system, &scan, content).await?;
            system.commit(Commit::Admit { scan, idempotency: draft.idempotency }).await
        };
        context.wait(commit.into_actor(self).map(move |result, actor, context| match result {
            Ok(outcome) => {
                if actor.settle(outcome, &saved, context).is_ok() {
                    then(actor, saved, context);
                }
            }
            Err(error) => actor.end(Ending::NotStored(error), context),
        }));
    }

    /// Like [`Self::save`] for a stored scan that has just got its file, whose sender would
    /// rather hear of a failure than wait.
    pub(super) fn try_save(
        &mut self,
        context: &mut Context<Self>,
        then: impl FnOnce(&mut Self, Result<Arc<Scan>, Error>, &mut Context<Self>) + 'static,
    ) {
        let Some(scan) = self.next_snapshot() else { return };
        let (system, saved, content) =
            (Arc::clone(&self.system), Arc::clone(&scan), self.content());
        let commit = async move {
            persist_if_needed(&system, &scan, content).await?;
            system.commit(Commit::Advance(scan)).await
        };
        context.wait(commit.into_actor(self).map(move |result, actor, context| {
            let settled = result.and_then(|outcome| actor.settle(outcome, &saved, context));
            then(actor, settled.map(|()| saved), context);
        }));
    }

    pub(super) fn content(&self) -> Option<Arc<Content>> {
        self.live.belongings.lock().upload.as_ref().map(|upload| Arc::clone(&upload.content))
    }

    fn next_snapshot(&mut self) -> Option<Arc<Scan>> {
        let scan: &mut Scan = self.scan.as_mut()?;
        scan.revision += 1;
        Some(Arc::new(scan.clone()))
    }

    fn settle(
        &mut self,
        outcome: Outcome,
        saved: &Arc<Scan>,
        context: &mut Context<Self>,
    ) -> Result<(), Error> {
        let is_new: bool = self.live.belongings.lock().draft.is_some();
        let Err(refusal) = outcome else {
            self.live.belongings.lock().uncounted.clear();
            // A scan that was born finished wakes its client once, when it ends.
            if !saved.is_finished() {
                self.live.mark_stored(saved);
            }
            return Ok(());
        };
        match &refusal {
            Refusal::NotFound if !is_new => self.end(Ending::Deleted, context),
            Refusal::Stale | Refusal::Unreadable(_) if !is_new => {
                // This actor's picture is wrong. Its supervisor rebuilds it from the store's.
                tracing::error!(scan_id = %saved.key.scan, ?refusal, "a snapshot was refused");
                actix::ActorContext::stop(context);
            }
            _ => self.end(Ending::Refused(refusal.clone()), context),
        }
        Err(refusal.into())
    }
}

/// A finished scan has no use for its bytes, so a cache hit never syncs them.
async fn persist_if_needed(
    system: &System,
    scan: &Scan,
    content: Option<Arc<Content>>,
) -> Result<(), Error> {
    let Some(content) = content.filter(|_| !scan.is_finished()) else { return Ok(()) };
    // A small file has been in memory until now, and many may have been let in at once.
    if content.in_memory().is_some() {
        system.require_disk_space(scan.key.account)?;
    }
    Ok(system.offload(move || content.persist().map(|()| content.keep())).await?)
}

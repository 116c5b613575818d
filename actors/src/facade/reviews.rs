//! Reviews, and the allow and block lists.

use cordon_domain::{AccountId, Decision, DecisionId, Hash, Pdq, Review, Ruling, Scan, ScanKey};
use cordon_store::{Commit, ScanFilter, Store};

use super::editor::AuditEntry;
use super::{AuditedCordon, Cordon};
use crate::Error;

/// A search that almost nothing matches returns a short page and a cursor after this many.
const MAX_EXAMINED: usize = 5000;
/// Among a file's newest scans, the one that was reviewed is sought this far.
const SCANS_PER_FILE: usize = 8;

/// A decision, and a scan of its file if one is still stored.
pub struct DecidedFile {
    pub decision: Decision,
    pub scan: Option<Scan>,
}

impl AuditedCordon {
    /// Records the review, and a decision on the scan's file.
    pub async fn review(&self, key: ScanKey, review: Review) -> Result<Scan, Error> {
        let scan = self.scan(key)?;
        let file = scan.file.as_ref().filter(|_| scan.is_finished()).ok_or(Error::NotReviewable)?;
        let pdq = scan.pdq().filter(|_| review.ruling == Ruling::Block);
        let decision = self.new_decision(Some(file.hash), pdq, review)?;
        let detail = Some(decision.review.ruling.into_str().to_owned());
        let entry = AuditEntry { detail, ..AuditEntry::new("scan.review", key.account, key.scan) };
        self.change_decision(entry, Commit::Review(key, Box::new(decision)), Error::ScanNotFound)
            .await?;
        self.scan(key)
    }

    /// Removes the decision that this scan's review made.
    pub async fn undo_review(&self, key: ScanKey) -> Result<Scan, Error> {
        let entry = AuditEntry::new("scan.review_undo", key.account, key.scan);
        self.change_decision(entry, Commit::UndoReview(key, self.now()), Error::ScanNotFound)
            .await?;
        self.scan(key)
    }

    /// Returns once every scan of the file has its new answer, and the buckets have been told.
    async fn change_decision(
        &self,
        entry: AuditEntry,
        change: Commit,
        absent: Error,
    ) -> Result<(), Error> {
        let editor = self.clone();
        Cordon::detached(async move {
            editor.commit(entry, change, absent).await?;
            while editor
                .0
                .writer
                .commit_eventually(Commit::PropagateDecisions(editor.now()))
                .await
                .is_ok()
            {}
            editor.buckets().for_each(|bucket| bucket.decision_made.notify_one());
            Ok(())
        })
        .await
    }

    pub async fn decide(
        &self,
        account: AccountId,
        sha256: Option<Hash>,
        pdq: Option<Pdq>,
        review: Review,
    ) -> Result<Decision, Error> {
        let decision = self.new_decision(sha256, pdq, review)?;
        let detail = Some(decision.review.ruling.into_str().to_owned());
        let entry =
            AuditEntry { detail, ..AuditEntry::new("decision.create", account, decision.id) };
        self.change_decision(
            entry,
            Commit::Decide(account, Box::new(decision.clone())),
            Error::AccountNotFound,
        )
        .await?;
        let (stored, _) = self.decisions(account, Some(DecisionId(decision.id.0 + 1)), 1)?;
        Ok(stored.into_iter().find(|stored| stored.id == decision.id).unwrap_or(decision))
    }

    fn new_decision(
        &self,
        sha256: Option<Hash>,
        pdq: Option<Pdq>,
        mut review: Review,
    ) -> Result<Decision, Error> {
        review.note = review.note.filter(|note| !note.trim().is_empty());
        let decision = Decision { id: DecisionId(self.0.ids.next(review.at)), sha256, pdq, review };
        decision.validate().map_err(Error::Invalid).map(|()| decision)
    }

    pub async fn delete_decision(&self, account: AccountId, id: DecisionId) -> Result<(), Error> {
        let entry = AuditEntry::new("decision.delete", account, id);
        self.change_decision(
            entry,
            Commit::DeleteDecision(account, id, self.now()),
            Error::DecisionNotFound,
        )
        .await
    }
}

impl Cordon {
    /// Newest first, and the cursor of the next page if there is one.
    pub fn decisions(
        &self,
        account: AccountId,
        before: Option<DecisionId>,
        limit: usize,
    ) -> Result<(Vec<Decision>, Option<DecisionId>), Error> {
        let mut page = self.0.store.decisions(account, before, limit + 1)?;
        let has_more = page.len() > limit;
        page.truncate(limit);
        let next = page.last().filter(|_| has_more).map(|last| last.id);
        Ok((page, next))
    }

    /// Like [`Self::decisions`], for those that `is_wanted` picks.
    pub async fn decided_files(
        &self,
        account: AccountId,
        before: Option<DecisionId>,
        limit: usize,
        is_wanted: impl Fn(&DecidedFile) -> bool + Send + 'static,
    ) -> Result<(Vec<DecidedFile>, Option<DecisionId>), Error> {
        let cordon = self.clone();
        let find = move |store: &Store| {
            let (examined, mut next) = cordon.decisions(account, before, MAX_EXAMINED)?;
            let mut page: Vec<DecidedFile> = Vec::new();
            for decision in examined {
                if page.len() == limit {
                    next = page.last().map(|last| last.decision.id);
                    break;
                }
                let filter = ScanFilter { hash: decision.sha256, ..ScanFilter::default() };
                let scans = match decision.sha256 {
                    Some(_) => {
                        store.list_scans(account, &filter, None, SCANS_PER_FILE, |_| ())?.scans
                    }
                    None => Vec::new(),
                };
                let scan = scans
                    .into_iter()
                    .map(|listed| listed.scan)
                    .min_by_key(|scan| scan.review.is_none());
                page.extend(Some(DecidedFile { decision, scan }).filter(&is_wanted));
            }
            Ok((page, next))
        };
        self.0.storage.offload(find).await
    }
}

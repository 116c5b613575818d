//! Reviews, the allow and block lists, and the held files that a reviewer looks at.

use std::fs::File;
use std::sync::Arc;

use cordon_domain::{
    AccountId, Decision, DecisionId, EngineKind, Hash, Pdq, Review, Ruling, Scan, ScanKey,
};
use cordon_engines::EngineError;
use cordon_store::{Commit, Content};

use super::editor::Deed;
use super::{Cordon, Editor};
use crate::Error;
use crate::support::capacity::{Permit, Resource};

impl Editor {
    /// Records the review, and a decision on the scan's file.
    pub async fn review(&self, key: ScanKey, review: Review) -> Result<Scan, Error> {
        let scan: Scan = self.scan(key)?;
        let file = scan.file.as_ref().filter(|_| scan.is_finished()).ok_or(Error::NotReviewable)?;
        let pdq: Option<Pdq> = scan.pdq().filter(|_| review.ruling == Ruling::Block);
        let decision: Decision = self.new_decision(Some(file.hash), pdq, review)?;
        let review = Some(decision.review.clone());
        let detail = Some(decision.review.ruling.into_str().to_owned());
        let deed = Deed { detail, ..Deed::new("scan.review", key.account, key.scan) };
        self.commit(deed, Commit::Review(key, Box::new(decision)), Error::ScanNotFound).await?;
        Ok(Scan { review, ..scan })
    }

    pub async fn decide(
        &self,
        account: AccountId,
        sha256: Option<Hash>,
        pdq: Option<Pdq>,
        review: Review,
    ) -> Result<Decision, Error> {
        let decision: Decision = self.new_decision(sha256, pdq, review)?;
        let detail = Some(decision.review.ruling.into_str().to_owned());
        let deed = Deed { detail, ..Deed::new("decision.create", account, decision.id) };
        self.commit(
            deed,
            Commit::Decide(account, Box::new(decision.clone())),
            Error::AccountNotFound,
        )
        .await?;
        let (stored, _) = self.decisions(account, Some(DecisionId(decision.id.0 + 1)), 1)?;
        Ok(stored.into_iter().find(|it| it.id == decision.id).unwrap_or(decision))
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
        let deed = Deed::new("decision.delete", account, id);
        self.commit(deed, Commit::DeleteDecision(account, id), Error::DecisionNotFound).await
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
        let mut page: Vec<Decision> = self.0.store.decisions(account, before, limit + 1)?;
        let has_more: bool = page.len() > limit;
        page.truncate(limit);
        let next: Option<DecisionId> = page.last().filter(|_| has_more).map(|last| last.id);
        Ok((page, next))
    }

    /// The scan, and its file, opened. A download that has begun outlasts the holding.
    pub async fn held_file(&self, key: ScanKey) -> Result<(Scan, File), Error> {
        let (scan, content) = self.held(key).await?;
        let open = move |_: &_| content.is_intact().then(|| File::open(content.path()));
        Ok((scan, self.0.storage.offload(open).await.ok_or(Error::NotHeld)??))
    }

    /// One of a held file's flagged pictures, as a PNG.
    pub async fn preview(&self, key: ScanKey, finding: usize) -> Result<Vec<u8>, Error> {
        let (scan, content) = self.held(key).await?;
        let flagged = scan.track(EngineKind::NSFW).flagged_pictures().nth(finding);
        let (flagged, pool) =
            flagged.zip(self.0.pools.get(EngineKind::NSFW)).ok_or(Error::NoPreview)?;
        let _turn: Permit = self.0.capacity.take(key.account, Resource::Previews, 1)?;
        let (at, memory) = (flagged.location.clone(), self.0.memory.reservation());
        match pool.scanner().preview(key.account, content, at, memory).await {
            Ok(Some(png)) => Ok(png),
            Err(EngineError::NeedsMemory(_)) => {
                Err(Error::Overloaded("requests for the server's memory"))
            }
            _ => Err(Error::NoPreview),
        }
    }

    async fn held(&self, key: ScanKey) -> Result<(Scan, Arc<Content>), Error> {
        let scan: Scan = self.scan(key)?;
        // A scan shows as finished a moment before its actor passes the file on.
        if let Some(live) = self.0.live.get(key).filter(|_| scan.held_until.is_some()) {
            live.until_ended().await;
        }
        Ok((scan, self.0.live.held.get(key, self.now()).ok_or(Error::NotHeld)?))
    }
}

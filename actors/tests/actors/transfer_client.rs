//! Sources and destinations that are slow and flaky. A source's URL is its file.

use std::sync::Arc;

use cordon_actors::{Clock, Download, TransferClient, TransferError};
use cordon_domain::{AccountId, Ruling, Verdict};
use cordon_store::Content;
use futures_util::future::LocalBoxFuture;
use futures_util::{StreamExt, stream};
use tokio::time::sleep;

use crate::world::{World, true_verdict};

impl World {
    fn ending(&self) -> Result<(), TransferError> {
        let is_broken = self.chance(self.faults.lock().receiver_error);
        if is_broken { Err(TransferError::transient("an injected fault")) } else { Ok(()) }
    }
}

impl TransferClient for World {
    fn fetch(&self, url: &str, _: &[(String, String)], _: u64) -> Download {
        let ((start, rest), pause) = (url.split_at(3), self.up_to_ms(300));
        let chunks = [Ok(start.to_owned().into()), self.ending().map(|()| rest.to_owned().into())];
        Box::pin(stream::iter(chunks).then(move |chunk| async move {
            sleep(pause).await;
            chunk
        }))
    }

    fn put(
        &self,
        url: &str,
        headers: &[(String, String)],
        content: Arc<Content>,
        _: &str,
    ) -> LocalBoxFuture<'static, Result<(), TransferError>> {
        let (ending, pause) = (self.ending(), self.up_to_ms(600));
        let file = std::fs::read_to_string(content.path()).unwrap();
        // The simulation's clients name their account in a header.
        let ruling = self.ruling_on(
            AccountId::parse(&headers[0].1).unwrap(),
            &file.replace("values", "formula"),
        );
        let is_allowed = ruling == Some(Ruling::Allow)
            && true_verdict(&file.replace("nsfw", "")) == Verdict::Clean;
        let is_publishable =
            is_allowed || (ruling.is_none() && true_verdict(&file) == Verdict::Clean);
        let mut seen = self.seen.lock();
        // A decision of this very moment cannot stop the PUT.
        if !is_publishable && seen.decided_at != Some(self.now()) {
            seen.broken.push(format!("{file:?} was forwarded under {ruling:?}"));
        }
        if file.contains("formula") {
            seen.broken.push(format!("{file:?} was forwarded in place of its copy"));
        }
        if ending.is_ok() {
            seen.forwarded.insert(url.into(), file);
        }
        Box::pin(async move {
            sleep(pause).await;
            ending
        })
    }
}

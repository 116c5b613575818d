//! Sources and destinations that are slow and flaky. A source's URL is its file.

use std::sync::Arc;

use cordon_actors::{Courier, Download, TransferError};
use cordon_store::Content;
use futures_util::future::LocalBoxFuture;
use futures_util::{StreamExt, stream};
use tokio::time::sleep;

use crate::world::World;

impl World {
    fn ending(&self) -> Result<(), TransferError> {
        let is_broken = self.chance(self.faults.lock().receiver_error);
        if is_broken { Err(TransferError::passing("an injected fault")) } else { Ok(()) }
    }
}

impl Courier for World {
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
        content: Arc<Content>,
        _: &str,
    ) -> LocalBoxFuture<'static, Result<(), TransferError>> {
        let (ending, pause) = (self.ending(), self.up_to_ms(600));
        if ending.is_ok() {
            self.seen
                .lock()
                .forwarded
                .insert(url.into(), std::fs::read_to_string(content.path()).unwrap());
        }
        Box::pin(async move {
            sleep(pause).await;
            ending
        })
    }
}

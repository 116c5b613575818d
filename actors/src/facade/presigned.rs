//! Upload URLs: signing them, and taking the one file that each allows.

use std::sync::Arc;

use cordon_domain::{Scan, ScanKey, Secret, Timestamp};

use super::{Cordon, Upload, UploadSink};
use crate::Error;
use crate::scan::{Arrival, Attach};

impl Cordon {
    pub fn sign_upload(&self, key: ScanKey, expires_at: Timestamp) -> Secret {
        self.0.upload_key.sign_upload(key, expires_at)
    }

    fn authorise_upload(
        &self,
        key: ScanKey,
        expires_at: Timestamp,
        signature: &str,
    ) -> Result<(), Error> {
        if !self.sign_upload(key, expires_at).matches(signature.as_bytes())
            || self.0.store.account(key.account)?.is_none_or(|account| account.disabled)
        {
            return Err(Error::UploadUrlInvalid);
        }
        if self.scan(key)?.file.is_some() {
            return Err(Error::AlreadyUploaded);
        }
        if expires_at <= self.now() {
            return Err(Error::UploadUrlExpired);
        }
        self.require_disk_space(key.account)
    }

    /// Checks the URL, lets `receive` read the file, and gives it to the scan. The scan's actor
    /// takes racing uploads one at a time, so exactly one wins.
    pub async fn attach<E: From<Error>>(
        &self,
        key: ScanKey,
        expires_at: Timestamp,
        signature: &str,
        receive: impl AsyncFnOnce(UploadSink) -> Result<Upload, E>,
    ) -> Result<Arc<Scan>, E> {
        self.authorise_upload(key, expires_at, signature)?;
        let arrival: Arrival = self.arrival(key.account, self.receive(key.account, receive).await?);
        let cordon: Self = self.clone();
        Self::detached(async move {
            let result = cordon.offer(key, &arrival).await;
            if result.as_ref().map_or(true, |scan| scan.is_finished()) {
                arrival.upload.content.discard();
            }
            result
        })
        .await
        .map_err(E::from)
    }

    async fn offer(&self, key: ScanKey, arrival: &Arrival) -> Result<Arc<Scan>, Error> {
        if let Some(live) = self.0.live.get(key) {
            self.make_durable(&arrival.upload).await?;
            let attach = |reply| Attach { arrival: arrival.clone(), reply };
            tokio::select! {
                biased;
                result = live.link.ask(attach) => return result,
                () = live.until_ended() => {}
            }
        }
        let scan: Scan = self.scan(key)?;
        match &scan.file {
            Some(file) if file.upload == arrival.file.upload => Ok(Arc::new(scan)),
            Some(_) => Err(Error::AlreadyUploaded),
            None => Err(Error::UploadUrlExpired),
        }
    }
}

//! Upload URLs: signing them, and taking the one file that each allows.

use std::sync::Arc;

use cordon_domain::{Scan, ScanKey, Secret, Timestamp};

use super::{Cordon, Upload};
use crate::Error;
use crate::live::Arrival;
use crate::scan::Attach;

impl Cordon {
    pub fn sign_upload(&self, key: ScanKey, expires_at: Timestamp) -> Secret {
        self.system.upload_key.sign_upload(key, expires_at)
    }

    /// Checks a PUT before its body is read.
    pub fn authorise_upload(
        &self,
        key: ScanKey,
        expires_at: Timestamp,
        signature: &str,
    ) -> Result<(), Error> {
        if !self.sign_upload(key, expires_at).matches(signature.as_bytes())
            || self.system.store.account(key.account)?.is_none_or(|account| account.disabled)
        {
            return Err(Error::UploadUrlInvalid);
        }
        if self.scan(key)?.file.is_some() {
            return Err(Error::AlreadyUploaded);
        }
        if expires_at <= self.now() {
            return Err(Error::UploadUrlExpired);
        }
        self.system.require_disk_space(key.account)
    }

    /// Gives a presigned scan its file. The scan's actor takes racing uploads one at a time, so
    /// exactly one wins.
    pub async fn attach(&self, key: ScanKey, upload: Upload) -> Result<Arc<Scan>, Error> {
        let arrival: Arc<Arrival> = Arc::new(upload.into_arrival(&self.system, key.account));
        let cordon: Self = self.clone();
        Self::detached(async move {
            let result = cordon.offer(key, &arrival).await;
            if result.as_ref().map_or(true, |scan| scan.is_finished()) {
                arrival.upload.content.discard();
            }
            result
        })
        .await
    }

    async fn offer(&self, key: ScanKey, arrival: &Arc<Arrival>) -> Result<Arc<Scan>, Error> {
        if let Some(live) = self.system.live.get(key) {
            let attach = |reply| Attach { arrival: Arc::clone(arrival), reply };
            tokio::select! {
                biased;
                result = live.link.ask(attach) => return result,
                _ = live.until_ended() => {}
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

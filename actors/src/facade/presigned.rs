//! Upload URLs: signing them, and taking the one file that each allows.

use std::sync::Arc;

use cordon_domain::{Scan, ScanKey, Secret, Timestamp};

use super::Cordon;
use crate::Error;
use crate::intake::{Upload, UploadSink};
use crate::scan::{ReceivedFile, ScanMessage};

impl Cordon {
    pub fn sign_upload(&self, key: ScanKey, expires_at: Timestamp) -> Secret {
        self.0.upload_key.sign_upload(key, expires_at)
    }

    fn authorise_upload(
        &self,
        key: ScanKey,
        expires_at: Timestamp,
        signature: &str,
    ) -> Result<Scan, Error> {
        if !self.sign_upload(key, expires_at).matches(signature.as_bytes())
            || self.0.store.account(key.account)?.is_none_or(|account| account.disabled)
        {
            return Err(Error::UploadUrlInvalid);
        }
        let scan = self.scan(key)?;
        if scan.file.is_some() {
            return Err(Error::AlreadyUploaded);
        }
        if expires_at <= self.now() {
            return Err(Error::UploadUrlExpired);
        }
        self.0.intake.require_disk_space(key.account).map(|()| scan)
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
        let scan = self.authorise_upload(key, expires_at, signature)?;
        let by_policy: Option<u64> = scan.policy.as_ref().and_then(|policy| policy.max_bytes);
        let max_bytes = self.max_upload_bytes().min(by_policy.unwrap_or(u64::MAX));
        let arrival = self
            .0
            .intake
            .arrival(&scan, self.0.intake.receive(key.account, max_bytes, receive).await?)?;
        let cordon = self.clone();
        Self::detached(async move {
            let result = cordon.offer(key, &arrival).await;
            if result.as_ref().map_or(true, |scan| scan.spooled_files().is_empty()) {
                arrival.upload.content.discard();
            }
            result
        })
        .await
        .map_err(E::from)
    }

    async fn offer(&self, key: ScanKey, arrival: &ReceivedFile) -> Result<Arc<Scan>, Error> {
        if let Some(live) = self.0.live.get(key) {
            self.0.intake.make_durable(&arrival.upload).await?;
            let attach = |reply| ScanMessage::Attach(arrival.clone(), reply);
            tokio::select! {
                biased;
                result = live.link.ask(attach) => return result,
                () = live.until_ended() => {}
            }
        }
        let scan = self.scan(key)?;
        match &scan.file {
            Some(file) if file.upload == arrival.file.upload => Ok(Arc::new(scan)),
            Some(_) => Err(Error::AlreadyUploaded),
            None => Err(Error::UploadUrlExpired),
        }
    }
}

//! Turning a listener's bytes into a scan.

use std::pin::pin;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use cordon_actors::{Cordon, Error, SubmitOptions, Submitted, UploadSink};
use cordon_domain::{AccountId, ScanRequest};
use futures_util::{Stream, TryStreamExt};

use crate::config::Config;
use crate::server::find_account;

/// The longest that a client is kept waiting for a verdict.
pub(super) const VERDICT_TIME: Duration = Duration::from_secs(3600);

/// Submits one listener's files, with its account, policy and scan types.
pub(super) struct Submitter {
    /// The name of its settings, for the log.
    pub(super) section: String,
    pub(super) cordon: Cordon,
    pub(super) stall_limit: Duration,
    account: AccountId,
    request: ScanRequest,
}

impl Submitter {
    pub(super) fn new(
        section: &str,
        cordon: &Cordon,
        config: &Config,
        (account, request): (&str, ScanRequest),
    ) -> anyhow::Result<Self> {
        let account =
            find_account(cordon, account).with_context(|| format!("{section}.account"))?;
        // A policy is made through the running server, so its lack cannot stop the start.
        if let Err(error) = cordon.policy_for(account, &request) {
            tracing::warn!("{section}.{error}, so no file can pass until it is made");
        }
        Ok(Self {
            section: section.to_owned(),
            cordon: cordon.clone(),
            stall_limit: Duration::from_secs(config.upload.stall_secs),
            account,
            request,
        })
    }

    pub(super) fn require_readiness(&self) -> Result<(), Error> {
        self.cordon.require_readiness(self.account, &self.request)
    }

    pub(super) async fn submit<E: From<Error>>(
        &self,
        options: SubmitOptions,
        name: Option<&str>,
        chunks: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<Submitted, E> {
        let account = self.cordon.account(self.account)?;
        if account.disabled {
            return Err(Error::AccountDisabled.into());
        }
        let receive = async |mut sink: UploadSink| {
            let mut chunks = pin!(chunks);
            while let Some(chunk) = chunks.try_next().await? {
                sink.write(&chunk).await?;
            }
            Ok((self.request.clone(), Some(sink.finish(name).await?)))
        };
        self.cordon.submit(&account, options, receive).await
    }
}

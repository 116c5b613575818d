//! Matching recent scans' hashes against the signatures in use.
//!
//! Each look-back takes all of the hash signatures, and not only the new ones. It therefore has
//! nothing to remember: one that a stop cuts short is simply done again at the next start.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cordon_domain::{AccountId, EngineKind, Scan, ScanId, ScanKey, Threat, Timestamp};
use cordon_engines::HashSignatures;
use cordon_store::{Store, StoreError};
use tokio::time::sleep;

use super::Lookout;
use crate::Error;

const POLL_PAUSE: Duration = Duration::from_millis(500);

impl Lookout {
    pub(super) async fn keep_looking_back(&self) {
        let (mut done, mut last_seen) = (None, None);
        while !self.lookback.is_zero() {
            sleep(POLL_PAUSE).await;
            let folder = self
                .cordon
                .engines()
                .get(EngineKind::VIRUS)
                .and_then(|status| status.signature_folder.clone());
            // One more pause lets a scan that the old cache has just answered reach the store.
            let is_due =
                std::mem::replace(&mut last_seen, folder.clone()) == folder && folder != done;
            let Some(folder) = folder.filter(|_| is_due) else { continue };
            let outcome = self.look_back(folder.clone()).await;
            self.rest();
            match outcome {
                Ok(()) => done = Some(folder),
                Err(error) => self.pause_after(format!("a look-back failed: {error}")).await,
            }
        }
    }

    async fn look_back(&self, folder: Arc<Path>) -> Result<(), Error> {
        let (now, started) = (self.cordon.now(), Instant::now());
        let oldest =
            ScanId::first_at(Timestamp(now.0.saturating_sub(self.lookback.as_millis() as u64)));
        let accounts = self.cordon.offload(move |store| accounts_with_scans(store, oldest)).await?;
        if accounts.is_empty() {
            return Ok(());
        }
        self.status.set_state("looking back");
        self.status.begin_work("matching stored hashes against the signatures".to_owned(), now);
        let signatures =
            Arc::new(self.cordon.offload(move |_| HashSignatures::read(&folder)).await?);
        let (mut count, mut unfinished) = (0, Vec::new());
        for account in accounts {
            let mut cursor = ScanId(u128::MAX);
            loop {
                let mut scans =
                    self.cordon.offload(move |store| store.scans_before(account, cursor)).await?;
                scans.retain(|scan| scan.key.scan >= oldest);
                let Some(last) = scans.last() else { break };
                (cursor, count) = (last.key.scan, count + scans.len());
                for scan in &scans {
                    unfinished
                        .extend((!scan.is_finished() && scan.file.is_some()).then_some(scan.key));
                    self.judge(scan, &signatures).await;
                }
            }
        }
        tracing::info!(scans = count, secs = started.elapsed().as_secs_f64(), "looked back");
        actix::spawn(self.clone().judge_when_finished(unfinished, signatures));
        Ok(())
    }

    /// The old signatures may have judged these already.
    async fn judge_when_finished(self, scans: Vec<ScanKey>, signatures: Arc<HashSignatures>) {
        for key in scans {
            if let Ok(scan) = self.cordon.result(key).await {
                self.judge(&scan, &signatures).await;
            }
        }
    }

    async fn judge(&self, scan: &Scan, signatures: &HashSignatures) {
        let threat = |scan: &Scan| {
            let (index, name) = signatures.find(&scan.part_hashes())?;
            Some(Threat {
                signature: name.to_owned(),
                location: scan.location_of(index),
                rule: None,
            })
        };
        if scan.may_get_late_threat()
            && let Some(threat) = threat(scan).or_else(|| threat(scan.copy()?))
        {
            self.cordon.add_late_threat(scan.key, threat).await;
        }
    }
}

fn accounts_with_scans(store: &Store, oldest: ScanId) -> Result<Vec<AccountId>, StoreError> {
    let mut accounts = Vec::new();
    for account in store.accounts()?.iter().filter(|account| !account.is_erased) {
        let newest = store.scans_before(account.id, ScanId(u128::MAX))?;
        accounts.extend(newest.first().filter(|scan| scan.key.scan >= oldest).map(|_| account.id));
    }
    Ok(accounts)
}

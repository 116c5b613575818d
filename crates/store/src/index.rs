//! Records that are derived from a scan or an account. Commits write the difference between the
//! old and new sets, and `check` compares against the same functions, so they cannot drift apart.

use cordon_domain::{Account, Hash, Scan, ScanKey, Status, Timestamp, Verdict, WebhookState};
use sled::IVec;

use crate::StoreError;
use crate::keys::{self, Credential, Key};
use crate::view::{decode, encode};

/// A webhook that has yet to be delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OutboxEntry {
    pub due_at: Timestamp,
    pub key: ScanKey,
    /// Equal for webhooks of one account to one endpoint, whatever their query strings.
    pub lane: u64,
}

impl OutboxEntry {
    pub fn of(scan: &Scan) -> Option<Self> {
        let due_at: Timestamp = scan.delivery.as_ref()?.due_at()?;
        let endpoint: &str = scan.webhook_url.as_deref()?.split('?').next()?;
        let digest = Hash::of(&[&scan.key.account.0.to_be_bytes(), endpoint.as_bytes()].concat());
        Some(Self { due_at, key: scan.key, lane: u64::from_be_bytes(*digest.0.first_chunk()?) })
    }

    pub(crate) fn decode(key: &[u8], value: &[u8]) -> Result<Self, StoreError> {
        let (due_at, lane) = decode(value)?;
        Ok(Self { due_at, key: scan_key(key)?, lane })
    }
}

pub(crate) fn scan_key(key: &[u8]) -> Result<ScanKey, StoreError> {
    keys::scan_in(key).ok_or_else(|| StoreError::Damaged("a key is too short".to_owned()))
}

// Only the rare outcomes have a facet. The common ones are found quickly without an index.

pub(crate) fn verdict_facet(verdict: Verdict) -> Option<u8> {
    match verdict {
        Verdict::Clean => None,
        Verdict::Infected => Some(b'i'),
        Verdict::Nsfw => Some(b'n'),
        Verdict::Mixed => Some(b'm'),
        Verdict::Failed => Some(b'f'),
    }
}

pub(crate) fn status_facet(status: Status) -> Option<u8> {
    (status == Status::Failed).then_some(b's')
}

pub(crate) fn webhook_facet(state: WebhookState) -> Option<u8> {
    (state == WebhookState::Failed).then_some(b'w')
}

pub(crate) fn of_scan(scan: &Scan) -> Result<Vec<(Key, IVec)>, StoreError> {
    let ScanKey { account, scan: id } = scan.key;
    let facets = [
        scan.verdict().and_then(verdict_facet),
        status_facet(scan.status()),
        scan.webhook_state().and_then(webhook_facet),
    ];
    let prefixes = (facets.into_iter().flatten().map(|facet| keys::facet(account, facet)))
        .chain((!scan.is_finished()).then(|| keys::of_account(keys::UNFINISHED, account)));
    let mut records: Vec<(Key, IVec)> =
        prefixes.map(|prefix| (keys::with_scan(&prefix, id), IVec::default())).collect();
    if let Some(entry) = OutboxEntry::of(scan) {
        records.push((keys::of_scan(keys::OUTBOX, scan.key), encode(&(entry.due_at, entry.lane))?));
    }
    Ok(records)
}

pub(crate) fn email_key(email: &str) -> Key {
    keys::credential(Credential::Email, &Hash::of(email.as_bytes()))
}

pub(crate) fn of_account(account: &Account) -> Result<Vec<(Key, IVec)>, StoreError> {
    let id: IVec = encode(&account.id)?;
    let invitation = account.invitation.as_ref();
    let credentials = [
        Some(keys::credential(Credential::ApiKey, &account.key.hash)),
        account.login.as_ref().map(|login| email_key(&login.email)),
        invitation.map(|link| keys::credential(Credential::Invitation, &link.token_hash)),
    ];
    Ok(credentials.into_iter().flatten().map(|key| (key, id.clone())).collect())
}

//! The keys that are derived from a record. Commits write the difference between the old and new
//! sets, and `check` compares against the same functions, so they cannot drift apart.

use cordon_domain::{
    Account, AccountId, Decision, Hash, Notification, ObjectRecord, Scan, ScanKey, Seat, Status,
    Verdict, WebhookState,
};

use crate::StoreError;
use crate::keys::{self, Credential, HashKind, Key};

pub(crate) fn scan_key(key: &[u8]) -> Result<ScanKey, StoreError> {
    keys::scan_in(key).ok_or_else(|| StoreError::damaged_record(key, "has too short a key"))
}

// Only the rare outcomes have a facet. The common ones are found quickly without an index.

pub(crate) fn verdict_facet(verdict: Verdict) -> Option<u8> {
    match verdict {
        Verdict::Clean => None,
        Verdict::Infected => Some(b'i'),
        Verdict::Nsfw => Some(b'n'),
        Verdict::Mixed => Some(b'm'),
        Verdict::Failed => Some(b'f'),
        Verdict::Blocked => Some(b'b'),
    }
}

pub(crate) const REVIEW_FACET: u8 = b'r';
pub(crate) const LATE_THREAT_FACET: u8 = b't';
pub(crate) const UNFORWARDED_FACET: u8 = b'u';

pub(crate) fn status_facet(status: Status) -> Option<u8> {
    (status == Status::Failed).then_some(b's')
}

pub(crate) fn webhook_facet(state: WebhookState) -> Option<u8> {
    (state == WebhookState::Failed).then_some(b'w')
}

pub(crate) fn of_scan(scan: &Scan) -> Vec<Key> {
    let ScanKey { account, scan: id } = scan.key;
    let facets = [
        scan.verdict().and_then(verdict_facet),
        status_facet(scan.status()),
        scan.needs_review().then_some(REVIEW_FACET),
        scan.late_threat.as_ref().map(|_| LATE_THREAT_FACET),
        scan.awaits_forward().then_some(UNFORWARDED_FACET),
    ];
    let prefixes = (facets.into_iter().flatten().map(|facet| keys::facet(account, facet)))
        .chain((!scan.is_finished()).then(|| keys::of_account(keys::UNFINISHED, account)))
        .chain(
            scan.held_until.or(scan.copy_held_until).map(|_| keys::of_account(keys::HELD, account)),
        )
        .chain(scan.subject.as_ref().map(|subject| keys::subject(account, subject)))
        .chain(scan.file.as_ref().map(|file| keys::file(account, &file.hash)));
    prefixes.map(|prefix| keys::with_scan(&prefix, id)).collect()
}

/// Scans are listed by the state of their first notification only.
pub(crate) fn of_notification(notification: &Notification) -> Vec<Key> {
    let (key, state) = (notification.key, notification.delivery.state());
    let facet = webhook_facet(state)
        .filter(|_| key.number == 0)
        .map(|facet| keys::with_scan(&keys::facet(key.scan.account, facet), key.scan.scan));
    let due = (state == WebhookState::Pending).then(|| keys::of_notification(keys::OUTBOX, key));
    facet.into_iter().chain(due).collect()
}

pub(crate) fn of_object(key: &[u8], record: &ObjectRecord) -> Vec<Key> {
    let is_open = matches!(record, ObjectRecord::Open { .. });
    Vec::from_iter(is_open.then(|| keys::with_kind(keys::OPEN_OBJECT, key)))
}

pub(crate) fn email_key(email: &str) -> Key {
    keys::credential(Credential::Email, &Hash::of(email.as_bytes()))
}

pub(crate) fn of_account(account: &Account) -> Vec<Key> {
    let of_seat = |Seat { login, invitation, .. }: Seat| {
        let link =
            invitation.map(|link| keys::credential(Credential::Invitation, &link.token_hash));
        [login.map(|login| email_key(&login.email)), link]
    };
    let api_keys =
        account.keys.iter().map(|key| keys::credential(Credential::ApiKey, &key.record.hash));
    let creation = account.created_by.map(|hash| keys::credential(Credential::Creation, &hash));
    let all =
        account.seats.iter().cloned().flat_map(of_seat).flatten().chain(api_keys).chain(creation);
    all.filter(|_| !account.is_erased).collect()
}

pub(crate) fn of_decision(account: AccountId, decision: &Decision) -> Vec<Key> {
    let prefixes = [
        decision.sha256.map(|hash| keys::decided(account, HashKind::Sha256, &hash.0)),
        decision.pdq.map(|pdq| keys::decided(account, HashKind::Pdq, &pdq.to_bytes())),
    ];
    let with_id = |prefix: Key| [&prefix[..], &decision.id.0.to_be_bytes()].concat();
    prefixes.into_iter().flatten().map(with_id).collect()
}

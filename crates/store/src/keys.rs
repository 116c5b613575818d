//! The layout of the one sled tree. A key is a kind byte followed by big-endian parts, so that
//! one batch can change any records at once, and an account's scans sort by age.

use cordon_domain::{AccountId, Day, Hash, ScanId, ScanKey, Timestamp};

pub(crate) type Key = Vec<u8>;

pub(crate) const FORMAT: &[u8] = b"mformat";
pub(crate) const UPLOAD_KEY: &[u8] = b"mupload-key";

/// account → `Account`
pub(crate) const ACCOUNT: u8 = b'a';
/// credential kind, hash → account id
pub(crate) const CREDENTIAL: u8 = b'k';
/// account, day → `DayTally`
pub(crate) const TALLY: u8 = b't';
/// account, scan → `Scan`
pub(crate) const SCAN: u8 = b's';
/// account, scan → nothing
pub(crate) const UNFINISHED: u8 = b'u';
/// account, scan → when its webhook is due, and its lane
pub(crate) const OUTBOX: u8 = b'o';
/// account, facet, scan → nothing
pub(crate) const FACET: u8 = b'f';
/// account, file hash → `FileRecord`; and account, file hash, scan → nothing
pub(crate) const FILE: u8 = b'h';
/// account, hash of the idempotency key → the scan that it made
pub(crate) const IDEMPOTENCY: u8 = b'y';
/// time, account, hash of the idempotency key → nothing
pub(crate) const IDEMPOTENCY_AGE: u8 = b'x';

#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum Credential {
    ApiKey = b'k',
    Email = b'e',
    Invitation = b'i',
}

fn join(parts: &[&[u8]]) -> Key {
    parts.concat()
}

/// The prefix of all of an account's records of one kind.
pub(crate) fn of_account(kind: u8, account: AccountId) -> Key {
    join(&[&[kind], &account.0.to_be_bytes()])
}

pub(crate) fn of_scan(kind: u8, key: ScanKey) -> Key {
    with_scan(&of_account(kind, key.account), key.scan)
}

pub(crate) fn with_scan(prefix: &[u8], scan: ScanId) -> Key {
    join(&[prefix, &scan.0.to_be_bytes()])
}

pub(crate) fn credential(kind: Credential, hash: &Hash) -> Key {
    join(&[&[CREDENTIAL, kind as u8], &hash.0])
}

pub(crate) fn tally(account: AccountId, day: Day) -> Key {
    join(&[&of_account(TALLY, account), &day.0.to_be_bytes()])
}

pub(crate) fn facet(account: AccountId, facet: u8) -> Key {
    join(&[&of_account(FACET, account), &[facet]])
}

pub(crate) fn file(account: AccountId, hash: &Hash) -> Key {
    join(&[&of_account(FILE, account), &hash.0])
}

pub(crate) fn is_file_record(key: &[u8]) -> bool {
    key.first() == Some(&FILE) && key.len() == 1 + 16 + 32
}

pub(crate) fn idempotency(account: AccountId, key_hash: &Hash) -> Key {
    join(&[&of_account(IDEMPOTENCY, account), &key_hash.0])
}

pub(crate) fn idempotency_age(at: Timestamp, idempotency_key: &[u8]) -> Key {
    join(&[&[IDEMPOTENCY_AGE], &at.0.to_be_bytes(), idempotency_key])
}

/// The inverse of [`idempotency_age`].
pub(crate) fn aged_idempotency_key(age_key: &[u8]) -> &[u8] {
    age_key.get(9..).unwrap_or_default()
}

pub(crate) fn account_in(key: &[u8]) -> Option<AccountId> {
    Some(AccountId(u128::from_be_bytes(*key.get(1..)?.first_chunk()?)))
}

/// For any key that starts with an account and ends with a scan.
pub(crate) fn scan_in(key: &[u8]) -> Option<ScanKey> {
    let scan = ScanId(u128::from_be_bytes(*key.last_chunk()?));
    Some(ScanKey { account: account_in(key)?, scan })
}

pub(crate) fn day_in(tally_key: &[u8]) -> Option<Day> {
    Some(Day(u32::from_be_bytes(*tally_key.last_chunk()?)))
}

/// A key above every key that starts with `prefix`, and below all later ones.
pub(crate) fn after(prefix: &[u8]) -> Key {
    join(&[prefix, &[0xff; 80]])
}

//! The layout of the one sled tree. A key is a kind byte followed by big-endian parts, so that
//! one batch can change any records at once, and an account's scans sort by age.

use std::ops::Range;

use cordon_domain::{
    AccountId, AuditId, Day, DecisionId, EngineKind, Hash, NotificationKey, ObjectVersion,
    RescanId, ScanId, ScanKey, Timestamp,
};

pub(crate) type Key = Vec<u8>;

/// Bare MessagePack, so that every release can read it.
pub(crate) const FORMAT: &[u8] = b"mformat";
pub(crate) const UPLOAD_KEY: &[u8] = b"mupload-key";
pub(crate) const TOTALS: &[u8] = b"mtotals";
/// Counts erasures, and is absent while the files hold nothing that was erased.
pub(crate) const ERASURES: &[u8] = b"merasures";
/// The last thing that sled is given before each sync.
pub(crate) const CHECKPOINT: &[u8] = b"mcheckpoint";

/// The first byte of the keys above.
pub(crate) const META: u8 = b'm';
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
/// account, scan, number → `Notification`
pub(crate) const NOTIFICATION: u8 = b'n';
/// account, scan, number → nothing, while that notification is due
pub(crate) const OUTBOX: u8 = b'o';
/// account, facet, scan → nothing
pub(crate) const FACET: u8 = b'f';
/// account, file hash, engine → `CachedResult`
pub(crate) const CACHE: u8 = b'c';
/// account, file hash, scan → nothing. Before format 3, also account, file hash → `FileRecord`
pub(crate) const FILE: u8 = b'h';
/// account, hash of the idempotency key → the scan that it made
pub(crate) const IDEMPOTENCY: u8 = b'y';
/// time, account, hash of the idempotency key → nothing
pub(crate) const IDEMPOTENCY_AGE: u8 = b'x';
/// account, scan → nothing, while its file is held
pub(crate) const HELD: u8 = b'e';
/// account, name → `Policy`
pub(crate) const POLICY: u8 = b'p';
/// account, name → `Endpoint`
pub(crate) const ENDPOINT: u8 = b'v';
/// account, rescan → `Rescan`
pub(crate) const RESCAN: u8 = b'z';
/// account, decision → `Decision`
pub(crate) const DECISION: u8 = b'd';
/// account, kind of hash, hash, decision → nothing
pub(crate) const DECIDED: u8 = b'q';
/// account → `BlockListState`
pub(crate) const BLOCK_LIST: u8 = b'b';
/// account, bucket, `/`, the object's key, a zero, hash of its stamp → `ObjectRecord`
pub(crate) const OBJECT: u8 = b'j';
/// as for [`OBJECT`] → nothing, while that record is open
pub(crate) const OPEN_OBJECT: u8 = b'i';
/// account, file hash → the oldest of its scans that its latest decision has reached
pub(crate) const PROPAGATION: u8 = b'r';
/// account, hash of the subject, scan → nothing
pub(crate) const SUBJECT: u8 = b'g';
/// event → `AuditEvent`, without its names
pub(crate) const AUDIT: u8 = b'l';
/// account, event → the whole `AuditEvent`, if it has names
pub(crate) const AUDIT_NAMES: u8 = b'w';

#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum HashKind {
    Sha256 = b's',
    Pdq = b'p',
}

#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum Credential {
    ApiKey = b'k',
    Email = b'e',
    Invitation = b'i',
    Creation = b'c',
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

/// Number 0 is left out, which makes its index entries those of formats 1 and 2.
pub(crate) fn of_notification(kind: u8, key: NotificationKey) -> Key {
    let number: &[u8] = if key.number == 0 { &[] } else { &key.number.to_be_bytes() };
    join(&[&of_scan(kind, key.scan), number])
}

/// The inverse of [`of_notification`].
pub(crate) fn notification_in(key: &[u8]) -> Option<NotificationKey> {
    let (scan, number) = key.split_at_checked(1 + 16 + 16)?;
    let number: u32 = number.try_into().map_or(0, u32::from_be_bytes);
    Some(NotificationKey { scan: scan_in(scan)?, number })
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

pub(crate) fn subject(account: AccountId, subject: &str) -> Key {
    join(&[&of_account(SUBJECT, account), &Hash::of(subject.as_bytes()).0[..16]])
}

pub(crate) fn audit(id: AuditId) -> Key {
    join(&[&[AUDIT], &id.0.to_be_bytes()])
}

pub(crate) fn audit_names(account: AccountId, id: AuditId) -> Key {
    join(&[&of_account(AUDIT_NAMES, account), &id.0.to_be_bytes()])
}

pub(crate) fn policy(account: AccountId, name: &str) -> Key {
    join(&[&of_account(POLICY, account), name.as_bytes()])
}

pub(crate) fn endpoint(account: AccountId, name: &str) -> Key {
    join(&[&of_account(ENDPOINT, account), name.as_bytes()])
}

pub(crate) fn rescan(account: AccountId, id: RescanId) -> Key {
    join(&[&of_account(RESCAN, account), &id.0.to_be_bytes()])
}

/// In the order of a listing, so that a sweep reads each page of the tree once.
pub(crate) fn object(ObjectVersion { account, bucket, key, stamp }: &ObjectVersion) -> Key {
    join(&[&objects(OBJECT, *account, bucket, Some(key)), stamp])
}

/// The prefix of a bucket's objects, or of one key's versions.
pub(crate) fn objects(kind: u8, account: AccountId, bucket: &str, key: Option<&str>) -> Key {
    let name = key.map_or_else(|| format!("{bucket}/"), |key| format!("{bucket}/{key}\0"));
    join(&[&of_account(kind, account), name.as_bytes()])
}

/// The inverse of [`object`].
pub(crate) fn object_in(key: &[u8]) -> Option<ObjectVersion> {
    let (name, stamp) = key.get(1 + 16..)?.split_last_chunk()?;
    let (bucket, name) = str::from_utf8(name).ok()?.strip_suffix('\0')?.split_once('/')?;
    Some(ObjectVersion {
        account: account_in(key)?,
        bucket: bucket.into(),
        key: name.into(),
        stamp: *stamp,
    })
}

/// The same key in another kind of record.
pub(crate) fn with_kind(kind: u8, key: &[u8]) -> Key {
    join(&[&[kind], key.get(1..).unwrap_or_default()])
}

pub(crate) fn propagation(account: AccountId, file: &Hash) -> Key {
    join(&[&of_account(PROPAGATION, account), &file.0])
}

/// The inverse of [`propagation`].
pub(crate) fn propagation_in(key: &[u8]) -> Option<(AccountId, Hash)> {
    Some((account_in(key)?, Hash(*key.last_chunk()?)))
}

pub(crate) fn decision(account: AccountId, id: DecisionId) -> Key {
    join(&[&of_account(DECISION, account), &id.0.to_be_bytes()])
}

/// The prefix of the decisions on a hash, or with an empty one on all of its kind.
pub(crate) fn decided(account: AccountId, kind: HashKind, hash: &[u8]) -> Key {
    join(&[&of_account(DECIDED, account), &[kind as u8], hash])
}

/// The hash and the decision in a whole [`DECIDED`] key.
pub(crate) fn decided_in(key: &[u8]) -> Option<([u8; 32], DecisionId)> {
    let (rest, id) = key.split_last_chunk()?;
    Some((*rest.last_chunk()?, DecisionId(u128::from_be_bytes(*id))))
}

pub(crate) fn is_file_record(key: &[u8]) -> bool {
    kind(key) == FILE && key.len() == 1 + 16 + 32
}

/// The prefix of a file's cached results.
pub(crate) fn cache(account: AccountId, hash: &Hash) -> Key {
    join(&[&of_account(CACHE, account), &hash.0])
}

pub(crate) fn cached_result(account: AccountId, hash: &Hash, engine: EngineKind) -> Key {
    join(&[&cache(account, hash), engine.0.as_bytes()])
}

/// A copy of a database counts its own writes.
pub(crate) fn is_portable(key: &[u8]) -> bool {
    key != TOTALS && key != CHECKPOINT
}

pub(crate) fn is_cache(key: &[u8]) -> bool {
    kind(key) == CACHE || is_file_record(key)
}

pub(crate) fn kind(key: &[u8]) -> u8 {
    key.first().copied().unwrap_or_default()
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

/// Every key that starts with `prefix`.
pub(crate) fn under(prefix: &[u8]) -> Range<Key> {
    prefix.to_vec()..join(&[prefix, &[0xff; 80]])
}

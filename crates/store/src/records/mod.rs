//! How values are stored.
//!
//! ```text
//! 0xC1  version (1)  MessagePack with named fields  CRC-32 of the key and all before it (4)
//! ```
//!
//! No MessagePack value begins with 0xC1, so one that lacks it is a bare, positional record of
//! format 1 or 2. Those are upgraded as they are read.

mod account_upgrade;
#[macro_use]
mod mirror;
pub(crate) mod v2;
mod v3;

use cordon_domain::{
    Account, AccountId, AuditEvent, CachedResult, DayTally, Decision, Endpoint, Hash, Notification,
    ObjectRecord, Policy, Scan, ScanId, SigningKey, Timestamp,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sled::IVec;

use self::mirror::Mirror;
use crate::Rescan;
use crate::{StoreError, keys};

const SEAL: u8 = 0xC1;
const VERSION: u8 = 3;
const POSITIONAL: u8 = 2;

/// The scan that an `Idempotency-Key` made.
pub(crate) struct IdempotentScan {
    pub(crate) scan: ScanId,
    pub(crate) request: Hash,
    pub(crate) at: Timestamp,
}

/// Stands for an account's blocked pictures, so that a change shows without reading them all.
#[derive(Clone, Copy, Default)]
pub(crate) struct BlockListState {
    /// The exclusive or of their decisions' `revision_bits`.
    pub(crate) revision: u64,
    pub(crate) count: u64,
}

/// What all commits so far add up to. Every write renews it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub(crate) writes: u64,
    /// The sum of every record's [`weight`].
    pub(crate) digest: u64,
}

/// A value that has a stored form.
pub(crate) trait Stored: Sized {
    type Current: Mirror<Self> + Serialize + DeserializeOwned;
    type Positional: Into<Self> + DeserializeOwned;
}

macro_rules! stored {
    ($($value:ty: $current:ty, $positional:ty;)+) => {$(
        impl Stored for $value {
            type Current = $current;
            type Positional = $positional;
        }
    )+};
}

stored! {
    Account: v3::Account, account_upgrade::AnyAccount;
    DayTally: v3::DayTally, v2::DayTally;
    Scan: v3::Scan, v2::Scan;
    IdempotentScan: v3::IdempotentScan, v2::IdempotentScan;
    Notification: v3::Notification, v2::Absent;
    CachedResult: v3::CachedResult, v2::Absent;
    Policy: Policy, v2::Absent;
    Endpoint: v3::Endpoint, v2::Absent;
    Rescan: v3::Rescan, v2::Absent;
    Decision: v3::Decision, v2::Absent;
    BlockListState: v3::BlockListState, v2::Absent;
    ObjectRecord: v3::ObjectRecord, v2::Absent;
    AuditEvent: v3::AuditEvent, v2::Absent;
    Totals: v3::Totals, v2::Absent;
    AccountId: AccountId, AccountId;
    ScanId: ScanId, ScanId;
    u64: u64, u64;
    SigningKey: SigningKey, SigningKey;
    (): (), ();
}

pub(crate) fn encode<T: Stored>(key: &[u8], value: &T) -> Result<IVec, StoreError> {
    let mut bytes = vec![SEAL, VERSION];
    rmp_serde::encode::write_named(&mut bytes, &T::Current::of(value))
        .map_err(std::io::Error::other)?;
    bytes.extend(checksum(key, &bytes).to_be_bytes());
    Ok(bytes.into())
}

pub(crate) fn decode<T: Stored>(key: &[u8], bytes: &[u8]) -> Result<T, StoreError> {
    match unseal(key, bytes)? {
        (VERSION, body) => parse::<T::Current>(key, body).map(Mirror::restore),
        (POSITIONAL, body) => parse::<T::Positional>(key, body).map(Into::into),
        _ => Err(StoreError::damaged_record(key, "has an unknown version")),
    }
}

/// `None` for a later version, for callers that want what only an older record holds.
pub(crate) fn decode_positional<T: DeserializeOwned>(
    key: &[u8],
    bytes: &[u8],
) -> Result<Option<T>, StoreError> {
    let (version, body) = unseal(key, bytes)?;
    (version == POSITIONAL).then(|| parse(key, body)).transpose()
}

/// Fails if a record that matters cannot be read.
pub(crate) fn verify(key: &[u8], bytes: &[u8]) -> Result<(), StoreError> {
    match keys::kind(key) {
        _ if keys::is_cache(key) => Ok(()),
        keys::ACCOUNT => decode::<Account>(key, bytes).map(drop),
        keys::CREDENTIAL => decode::<AccountId>(key, bytes).map(drop),
        keys::TALLY => decode::<DayTally>(key, bytes).map(drop),
        keys::SCAN => decode::<Scan>(key, bytes).map(drop),
        keys::NOTIFICATION => decode::<Notification>(key, bytes).map(drop),
        keys::POLICY => decode::<Policy>(key, bytes).map(drop),
        keys::ENDPOINT => decode::<Endpoint>(key, bytes).map(drop),
        keys::RESCAN => decode::<Rescan>(key, bytes).map(drop),
        keys::DECISION => decode::<Decision>(key, bytes).map(drop),
        keys::AUDIT | keys::AUDIT_NAMES => decode::<AuditEvent>(key, bytes).map(drop),
        keys::OBJECT => decode::<ObjectRecord>(key, bytes).map(drop),
        keys::IDEMPOTENCY => decode::<IdempotentScan>(key, bytes).map(drop),
        _ => unseal(key, bytes).map(drop),
    }
}

/// What a record adds to [`Totals::digest`]: its checksum, unless its loss is harmless.
pub(crate) fn digest_term(key: &[u8], bytes: &[u8]) -> u64 {
    let counts = bytes.first() == Some(&SEAL) && key != keys::TOTALS && !keys::is_cache(key);
    bytes.last_chunk().filter(|_| counts).map_or(0, |sum| u32::from_be_bytes(*sum).into())
}

fn unseal<'a>(key: &[u8], bytes: &'a [u8]) -> Result<(u8, &'a [u8]), StoreError> {
    match bytes.split_last_chunk() {
        _ if bytes.first() != Some(&SEAL) => Ok((POSITIONAL, bytes)),
        Some((sealed @ [_, version, body @ ..], sum))
            if checksum(key, sealed) == u32::from_be_bytes(*sum) =>
        {
            Ok((*version, body))
        }
        _ => Err(StoreError::damaged_record(key, "fails its checksum")),
    }
}

fn checksum(key: &[u8], bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(bytes);
    hasher.finalize()
}

/// serde's message is left out, since it may quote a secret.
fn parse<T: DeserializeOwned>(key: &[u8], body: &[u8]) -> Result<T, StoreError> {
    rmp_serde::from_slice(body).map_err(|_| StoreError::damaged_record(key, "cannot be decoded"))
}

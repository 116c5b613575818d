//! Identifiers and hashes.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use ulid::Ulid;

macro_rules! prefixed_ulid {
    ($(#[$doc:meta])* $name:ident, $prefix:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[derive(derive_more::Display, derive_more::Debug)]
        #[display("{}{}", $prefix, Ulid(self.0))]
        #[debug("{self}")]
        pub struct $name(pub u128);

        impl $name {
            /// Accepts only the spelling that `Display` gives.
            pub fn parse(text: &str) -> Option<Self> {
                let encoded = text.strip_prefix($prefix)?;
                let ulid = Ulid::from_string(encoded).ok()?;
                (ulid.array_to_str(&mut [0; ulid::ULID_LEN]) == encoded).then_some(Self(ulid.0))
            }
        }
    };
}

prefixed_ulid!(ScanId, "scn_");
prefixed_ulid!(AccountId, "acc_");
prefixed_ulid!(DecisionId, "dec_");
prefixed_ulid!(LoginId, "lgn_");
prefixed_ulid!(KeyId, "key_");
prefixed_ulid!(AuditId, "evt_");
prefixed_ulid!(RescanId, "rsc_");
prefixed_ulid!(RequestId, "req_");
prefixed_ulid!(
    /// Names an upload's file in the spool. Racing uploads to one scan each get their own.
    UploadId,
    "upl_"
);

impl ScanId {
    /// Ids rise with time, so every scan of that moment or later has at least this one.
    pub fn first_at(time: crate::Timestamp) -> Self {
        Self(u128::from(time.0.min((1 << 48) - 1)) << 80)
    }
}

/// A scan is only ever looked up together with its owner, so no account can reach another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ScanKey {
    pub account: AccountId,
    pub scan: ScanId,
}

/// A SHA-256 digest.
#[derive(
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    derive_more::Display,
    derive_more::Debug,
    Serialize,
    Deserialize,
)]
#[display("sha256:{}", hex::encode(_0))]
#[debug("{self}")]
pub struct Hash(#[serde(with = "serde_bytes")] pub [u8; 32]);

impl Hash {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// Accepts 64 hex digits in either case, with or without `sha256:`.
    pub fn parse(text: &str) -> Option<Self> {
        let digits = text.strip_prefix("sha256:").unwrap_or(text);
        hex::FromHex::from_hex(digits).ok().map(Self)
    }
}

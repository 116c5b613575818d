//! An account's API keys, and what each may do.

use serde::{Deserialize, Serialize};
use strum::VariantArray;
use ulid::Ulid;

use crate::{Hash, KeyId, Secret, Timestamp};

/// The most keys beside the default one. It bounds an account's record.
pub const MAX_OTHER_KEYS: usize = 20;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema,
)]
#[serde(rename_all = "snake_case")]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Scope {
    /// Submit, and poll a scan.
    Scan,
    /// Reports, lists, usage and held files.
    Read,
    /// Everything else.
    Manage,
}

/// What is kept of a key's secret.
#[derive(Clone, Debug, PartialEq)]
pub struct KeyRecord {
    pub hash: Hash,
    pub prefix: String,
    pub created_at: Timestamp,
    pub used_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ApiKey {
    pub name: String,
    pub scopes: Vec<Scope>,
    pub record: KeyRecord,
    /// Whether it is the key that an account is created with, which regenerating replaces.
    pub is_default: bool,
}

impl ApiKey {
    pub fn default_key(record: KeyRecord) -> Self {
        Self { name: "default".into(), scopes: Scope::VARIANTS.into(), record, is_default: true }
    }

    /// A key that can only scan may sit in a program that uploaders control.
    pub fn hides_reviewer(&self) -> bool {
        self.scopes.iter().all(|scope| *scope == Scope::Scan)
    }
}

impl KeyRecord {
    pub fn new(key: &Secret, now: Timestamp) -> Self {
        Self { hash: key.hash(), prefix: key.key_prefix(), created_at: now, used_at: None }
    }

    /// It is derived from the hash and the time, and not stored.
    pub fn id(&self) -> KeyId {
        let bits = u128::from_be_bytes(Hash::of(&self.hash.0).0.as_chunks().0[0]);
        KeyId(Ulid::from_parts(self.created_at.0, bits).0)
    }
}

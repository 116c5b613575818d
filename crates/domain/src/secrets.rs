//! API keys, tokens and signatures. Callers supply the random bytes.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use subtle::ConstantTimeEq;

use crate::{Hash, ScanKey, Timestamp};

const API_KEY_PREFIX: &str = "cordon_live_";

/// Text that must not reach a log: it has no `Display`, and `Debug` hides it.
#[derive(Clone, Serialize, Deserialize, derive_more::Debug)]
#[serde(transparent)]
#[debug("<secret>")]
pub struct Secret(String);

impl Secret {
    pub fn new(text: String) -> Self {
        Self(text)
    }

    pub fn api_key(random: [u8; 18]) -> Self {
        Self(format!("{API_KEY_PREFIX}{}", URL_SAFE_NO_PAD.encode(random)))
    }

    /// A token that is safe in a URL, a header and a cookie.
    pub fn token(random: [u8; 32]) -> Self {
        Self(URL_SAFE_NO_PAD.encode(random))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// A fast hash is enough to store these: they are long and random, unlike passwords.
    pub fn hash(&self) -> Hash {
        Hash::of(self.0.as_bytes())
    }

    /// The start of an API key: enough to recognise it, too little to use it.
    pub fn key_prefix(&self) -> String {
        self.0.chars().take(API_KEY_PREFIX.len() + 4).collect()
    }

    /// Takes the same time wherever the first difference is, and whatever this secret's length.
    pub fn matches(&self, offered: &[u8]) -> bool {
        self.hash().matches(&Hash::of(offered))
    }
}

impl Hash {
    /// Equality in constant time, for hashes of secrets.
    pub fn matches(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

/// An HMAC-SHA-256 key.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, derive_more::Debug)]
#[debug("<secret>")]
pub struct SigningKey([u8; 32]);

impl SigningKey {
    pub fn new(random: [u8; 32]) -> Self {
        Self(random)
    }

    /// The key as Standard Webhooks libraries take it.
    pub fn webhook_secret(&self) -> Secret {
        Secret(format!("whsec_{}", STANDARD.encode(self.0)))
    }

    /// One entry of a `webhook-signature` header.
    pub fn sign_webhook(&self, message_id: &str, sent_at: Timestamp, body: &str) -> String {
        let signed = format!("{message_id}.{}.{body}", sent_at.unix_secs());
        format!("v1,{}", STANDARD.encode(self.sign(&signed)))
    }

    pub fn sign_upload(&self, key: ScanKey, expires_at: Timestamp) -> Secret {
        Secret::token(self.sign(&format!("upload.{}.{}.{}", key.account, key.scan, expires_at.0)))
    }

    fn sign(&self, text: &str) -> [u8; 32] {
        // HMAC pads a short key with zeros to one block; doing so here leaves no error to handle.
        let mut block = [0_u8; 64];
        block[..32].copy_from_slice(&self.0);
        Hmac::<Sha256>::new(&block.into()).chain_update(text).finalize().into_bytes().into()
    }
}

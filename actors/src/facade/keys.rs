//! API keys: checking them, issuing and revoking them, and noting their use.

use std::time::Duration;

use cordon_domain::{
    Account, AccountChange, AccountId, ApiKey, Hash, KeyId, KeyRecord, Scope, Secret, Timestamp,
};
use cordon_store::Commit;

use super::editor::AuditEntry;
use super::{AuditedCordon, Cordon};
use crate::{Error, random_bytes};

const MAX_NAME_CHARS: usize = 100;
/// A key's last use is stored this seldom, so that a poll costs no write.
const USE_PRECISION: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub(super) struct KeyUse {
    pub(super) account: AccountId,
    at: Timestamp,
    is_unsaved: bool,
}

impl Cordon {
    /// The enabled account that has this key. Only hashes are compared, so timing tells
    /// nothing about any key.
    pub fn authenticate(&self, api_key: &[u8]) -> Result<Option<(Account, ApiKey)>, Error> {
        let (hash, at) = (Hash::of(api_key), self.now());
        let account = self.0.store.account_by_key(&hash)?.filter(|account| !account.disabled);
        let key = account
            .iter()
            .flat_map(|account| account.keys.clone())
            .find(|key| key.record.hash.matches(&hash));
        Ok(account.zip(key).inspect(|(account, ApiKey { record, .. })| {
            let is_unsaved = record.used_at.is_none_or(|saved| at.since(saved) >= USE_PRECISION);
            self.0
                .key_uses
                .lock()
                .insert(record.id(), KeyUse { account: account.id, at, is_unsaved });
        }))
    }

    /// With their very last uses.
    pub fn keys(&self, account: &Account) -> Vec<ApiKey> {
        let (uses, mut keys) = (self.0.key_uses.lock(), account.keys.clone());
        for ApiKey { record, .. } in &mut keys {
            record.used_at = uses.get(&record.id()).map(|used| used.at).or(record.used_at);
        }
        keys
    }

    pub(crate) async fn save_key_uses(&self) {
        let commit = |(key, used): (&KeyId, &mut KeyUse)| {
            let changes = vec![AccountChange::KeyUsed(*key, used.at)];
            std::mem::take(&mut used.is_unsaved).then_some(Commit::ChangeAccount {
                id: used.account,
                changes,
                now: used.at,
            })
        };
        let commits: Vec<Commit> = self.0.key_uses.lock().iter_mut().filter_map(commit).collect();
        futures_util::future::join_all(
            commits.into_iter().map(|commit| self.0.writer.commit(commit)),
        )
        .await;
    }
}

impl AuditedCordon {
    pub async fn create_key(
        &self,
        id: AccountId,
        name: &str,
        mut scopes: Vec<Scope>,
    ) -> Result<(KeyId, Secret), Error> {
        if name.trim().is_empty()
            || name.chars().count() > MAX_NAME_CHARS
            || name.contains(char::is_control)
        {
            return Err(Error::Invalid(format!(
                "name must be 1 to {MAX_NAME_CHARS} printable characters"
            )));
        }
        if scopes.is_empty() {
            return Err(Error::Invalid(
                "scopes must have at least one of scan, read and manage".into(),
            ));
        }
        scopes.sort();
        scopes.dedup();
        let secret = Secret::api_key(random_bytes());
        let key = ApiKey {
            name: name.to_owned(),
            scopes,
            record: KeyRecord::new(&secret, self.now()),
            is_default: false,
        };
        let (key_id, scopes) =
            (key.record.id(), Vec::from_iter(key.scopes.iter().map(Scope::to_string)));
        let detail = Some(format!("{name}: {}", scopes.join(" ")));
        let entry = AuditEntry { detail, ..AuditEntry::new("key.create", id, key_id) };
        self.change(entry, id, vec![AccountChange::AddKey(key)]).await.map(|()| (key_id, secret))
    }

    /// Gives the key as it was.
    pub async fn revoke_key(&self, id: AccountId, key_id: KeyId) -> Result<ApiKey, Error> {
        let key = self.account(id)?.keys.into_iter().find(|key| key.record.id() == key_id);
        let key = key.ok_or(Error::KeyNotFound)?;
        let detail = Some(key.name.clone());
        let entry = AuditEntry { detail, ..AuditEntry::new("key.revoke", id, key_id) };
        self.change(entry, id, vec![AccountChange::RevokeKey(key_id)]).await?;
        self.0.key_uses.lock().remove(&key_id);
        Ok(key)
    }

    /// Replaces the default key, but only the one that `replaces` names, if it names any. The old
    /// one stops working in the same commit.
    pub async fn regenerate_key(
        &self,
        id: AccountId,
        replaces: Option<KeyId>,
    ) -> Result<Secret, Error> {
        let default = self.account(id)?.keys.into_iter().find(|key| key.is_default);
        if replaces.is_some() && replaces != default.map(|key| key.record.id()) {
            return Err(Error::KeyChanged);
        }
        let key = Secret::api_key(random_bytes());
        let record = KeyRecord::new(&key, self.now());
        let entry = AuditEntry::new("key.regenerate", id, record.id());
        let add = AccountChange::AddKey(ApiKey::default_key(record));
        let changes = replaces.map(AccountChange::RevokeKey).into_iter().chain([add]);
        self.change(entry, id, changes.collect()).await?;
        tracing::info!(account_id = %id, "API key regenerated");
        Ok(key)
    }
}

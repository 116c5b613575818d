//! The accounts of the API keys in use. Every request needs one, and few commits change any.

use std::collections::HashMap;

use cordon_domain::{Account, Hash};
use parking_lot::RwLock;

use crate::StoreError;

const MAX_ACCOUNTS: usize = 4096;

#[derive(Default)]
pub(crate) struct KeyCache(RwLock<Known>);

#[derive(Default)]
struct Known {
    accounts: HashMap<Hash, Account>,
    clearings: u64,
}

impl KeyCache {
    /// Unknown keys are not remembered, so guessing cannot push real ones out.
    pub(crate) fn get_or_load(
        &self,
        key_hash: &Hash,
        load: impl FnOnce() -> Result<Option<Account>, StoreError>,
    ) -> Result<Option<Account>, StoreError> {
        let clearings: u64 = {
            let known = self.0.read();
            if let Some(account) = known.accounts.get(key_hash) {
                return Ok(Some(account.clone()));
            }
            known.clearings
        };
        let Some(account) = load()? else { return Ok(None) };
        let mut known = self.0.write();
        // Otherwise the account may have changed since it was loaded.
        if known.clearings == clearings {
            if known.accounts.len() == MAX_ACCOUNTS {
                known.accounts.clear();
            }
            known.accounts.insert(*key_hash, account.clone());
        }
        Ok(Some(account))
    }

    /// Call it after an account has changed, and before anyone is told so.
    pub(crate) fn clear(&self) {
        let mut known = self.0.write();
        known.accounts.clear();
        known.clearings += 1;
    }
}

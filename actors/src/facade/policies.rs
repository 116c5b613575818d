//! An account's named policies.

use cordon_domain::{AccountId, DEFAULT_POLICY, Policy, Rules, ScanRequest, check_hold};
use cordon_store::Commit;

use super::editor::AuditEntry;
use super::{AuditedCordon, Cordon};
use crate::Error;

impl Cordon {
    pub fn max_hold_secs(&self) -> u64 {
        self.0.settings.max_hold_secs
    }

    /// What applies where a policy is silent.
    pub fn rules(&self) -> Rules {
        self.0.scans.rules
    }

    pub fn policy(&self, account: AccountId, name: &str) -> Result<Policy, Error> {
        self.0.store.policy(account, name)?.ok_or(Error::PolicyNotFound)
    }

    /// By name.
    pub fn policies(&self, account: AccountId) -> Result<Vec<Policy>, Error> {
        Ok(self.0.store.policies(account)?)
    }

    /// The policy that a submission comes under, if what it asks for can be had.
    pub fn policy_for(
        &self,
        account: AccountId,
        request: &ScanRequest,
    ) -> Result<Option<Policy>, Error> {
        check_hold(request.hold_secs, self.max_hold_secs()).map_err(Error::Invalid)?;
        let name = request.policy.as_deref().unwrap_or(DEFAULT_POLICY);
        match self.0.store.policy(account, name)? {
            None if request.policy.is_some() => {
                Err(Error::Invalid(format!("policy: this account has none named \"{name:.64}\"")))
            }
            found => Ok(found),
        }
    }
}

impl AuditedCordon {
    pub async fn set_policy(&self, account: AccountId, policy: Policy) -> Result<(), Error> {
        policy.validate(self.max_hold_secs()).map_err(Error::Invalid)?;
        let entry = AuditEntry::new("policy.set", account, &policy.name);
        self.commit(entry, Commit::SetPolicy(account, Box::new(policy)), Error::AccountNotFound)
            .await
    }

    pub async fn delete_policy(&self, account: AccountId, name: &str) -> Result<(), Error> {
        let delete = Commit::DeletePolicy(account, name.to_owned());
        self.commit(AuditEntry::new("policy.delete", account, name), delete, Error::PolicyNotFound)
            .await
    }
}

//! An account's own webhooks.

use cordon_domain::{AccountId, Endpoint};
use cordon_store::Commit;
use serde_json::json;

use super::editor::AuditEntry;
use super::{AuditedCordon, Cordon};
use crate::{Error, SendError, WebhookRequest, random_id_bits};

impl Cordon {
    /// By name.
    pub fn endpoints(&self, account: AccountId) -> Result<Vec<Endpoint>, Error> {
        Ok(self.0.store.endpoints(account)?)
    }

    pub fn endpoint(&self, account: AccountId, name: &str) -> Result<Endpoint, Error> {
        self.endpoints(account)?
            .into_iter()
            .find(|endpoint| endpoint.name == name)
            .ok_or(Error::EndpointNotFound)
    }

    /// Sends one signed event, with no retry, and gives the receiver's status.
    pub async fn test_endpoint(
        &self,
        account: AccountId,
        name: &str,
    ) -> Result<Result<u16, SendError>, Error> {
        let (Endpoint { url, .. }, now) = (self.endpoint(account, name)?, self.now());
        let id = format!("msg_test_{:032x}", random_id_bits());
        let body = json!({"event": "endpoint.test", "endpoint": name}).to_string();
        let signature = self.account(account)?.webhook_signature(&id, now, &body);
        Ok(self
            .0
            .transport
            .post(WebhookRequest { url, id, unix_secs: now.unix_secs(), signature, body })
            .await)
    }
}

impl AuditedCordon {
    /// Its URL must have passed the guard.
    pub async fn set_endpoint(&self, account: AccountId, endpoint: Endpoint) -> Result<(), Error> {
        endpoint.validate().map_err(|problem| Error::Invalid(problem.into()))?;
        let entry = AuditEntry::new("endpoint.set", account, &endpoint.name);
        self.commit(entry, Commit::SetEndpoint(account, Box::new(endpoint)), Error::AccountNotFound)
            .await
    }

    pub async fn delete_endpoint(&self, account: AccountId, name: &str) -> Result<(), Error> {
        let delete = Commit::DeleteEndpoint(account, name.to_owned());
        self.commit(
            AuditEntry::new("endpoint.delete", account, name),
            delete,
            Error::EndpointNotFound,
        )
        .await
    }
}

//! Who changed what.

use crate::{AccountId, AuditId, Timestamp};

#[derive(Clone, Debug, PartialEq)]
pub struct AuditEvent {
    pub id: AuditId,
    pub at: Timestamp,
    /// `admin`, `system`, a key's id, or a login's e-mail address.
    pub actor: String,
    /// Such as `scan.delete`.
    pub action: String,
    /// An id, or a policy's name.
    pub target: String,
    pub account: Option<AccountId>,
    /// It holds no user's text, but for a new key's name.
    pub detail: Option<String>,
}

impl AuditEvent {
    /// What is left of it once its account has been erased.
    pub fn without_names(&self) -> Self {
        let unless = |is_name: bool, text: &str| if is_name { "(erased)" } else { text }.to_owned();
        Self {
            actor: unless(self.actor.contains('@'), &self.actor),
            target: unless(self.action.starts_with("policy."), &self.target),
            detail: self.detail.clone().filter(|_| self.action != "key.create"),
            ..self.clone()
        }
    }
}

//! Accounts and the changes that can be made to them.

use std::time::Duration;

use crate::{AccountId, Hash, Plan, Secret, SigningKey, Subscription, Timestamp};

/// How long a replaced webhook secret keeps signing, so that receivers can switch over.
pub const SECRET_OVERLAP: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, PartialEq)]
pub struct Account {
    pub id: AccountId,
    pub name: String,
    pub created_at: Timestamp,
    pub disabled: bool,
    pub subscription: Subscription,
    pub key: KeyRecord,
    pub webhook_key: SigningKey,
    /// The key before the last rotation, and when it stops signing.
    pub retiring_webhook_key: Option<(SigningKey, Timestamp)>,
    pub login: Option<Login>,
    pub invitation: Option<Invitation>,
}

/// What is kept of an API key.
#[derive(Clone, Debug, PartialEq)]
pub struct KeyRecord {
    pub hash: Hash,
    pub prefix: String,
    pub created_at: Timestamp,
}

impl KeyRecord {
    pub fn new(key: &Secret, now: Timestamp) -> Self {
        Self { hash: key.hash(), prefix: key.key_prefix(), created_at: now }
    }
}

/// The dashboard's credentials.
#[derive(Clone, Debug, PartialEq)]
pub struct Login {
    /// Trimmed and in lower case; unique among accounts.
    pub email: String,
    /// An argon2 hash in PHC form.
    pub password_hash: String,
}

/// A one-time link that sets the login.
#[derive(Clone, Debug, PartialEq)]
pub struct Invitation {
    pub token_hash: Hash,
    pub expires_at: Timestamp,
}

#[derive(Clone, Debug)]
pub enum AccountChange {
    Name(String),
    Plan(Plan),
    /// `None` returns to the plan's own quota.
    Quota(Option<u64>),
    Disabled(bool),
    Key(KeyRecord),
    WebhookKey(SigningKey),
    Invite(Invitation),
    AcceptInvitation {
        token_hash: Hash,
        login: Login,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("This link has expired or was already used")]
pub struct InvitationInvalid;

impl Account {
    pub fn apply(
        &mut self,
        change: AccountChange,
        now: Timestamp,
    ) -> Result<(), InvitationInvalid> {
        match change {
            AccountChange::Name(name) => self.name = name,
            AccountChange::Plan(plan) => self.subscription.change_plan(plan, now.day()),
            AccountChange::Quota(quota) => self.subscription.change_quota(quota, now.day()),
            AccountChange::Disabled(disabled) => self.disabled = disabled,
            AccountChange::Key(key) => self.key = key,
            AccountChange::WebhookKey(key) => {
                let replaced: SigningKey = std::mem::replace(&mut self.webhook_key, key);
                self.retiring_webhook_key = Some((replaced, now + SECRET_OVERLAP));
            }
            AccountChange::Invite(invitation) => self.invitation = Some(invitation),
            AccountChange::AcceptInvitation { token_hash, login } => {
                if !self.is_invited(&token_hash, now) {
                    return Err(InvitationInvalid);
                }
                self.invitation = None;
                self.login = Some(login);
            }
        }
        Ok(())
    }

    pub fn is_invited(&self, token_hash: &Hash, now: Timestamp) -> bool {
        !self.disabled
            && self.invitation.as_ref().is_some_and(|invitation| {
                invitation.token_hash.matches(token_hash) && now < invitation.expires_at
            })
    }

    /// The value of the `webhook-signature` header.
    pub fn webhook_signature(&self, message_id: &str, now: Timestamp, body: &str) -> String {
        let retiring = self.retiring_webhook_key.iter().filter(|(_, until)| now < *until);
        std::iter::once(&self.webhook_key)
            .chain(retiring.map(|(key, _)| key))
            .map(|key| key.sign_webhook(message_id, now, body))
            .collect::<Vec<String>>()
            .join(" ")
    }
}

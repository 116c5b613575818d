//! Formats 1 to 4 kept an account's default key and first owner apart from the others. They join
//! the lists here, as a record is read, so backups and salvaged data are upgraded too.

use cordon_domain::{self as domain, AccountId, Hash, LoginId, Role, SigningKey, Timestamp};
use serde::Deserialize;

use super::Mirror;
use super::v3::{Account, ApiKey, Invitation, KeyRecord, Login, Seat, Subscription};

/// The first ten fields are in the order in which formats 1 and 2 stored them.
#[derive(Deserialize)]
pub(crate) struct AnyAccount {
    id: AccountId,
    name: String,
    created_at: Timestamp,
    disabled: bool,
    subscription: Subscription,
    key: Option<KeyRecord>,
    webhook_key: SigningKey,
    retiring_webhook_key: Option<(SigningKey, Timestamp)>,
    login: Option<Login>,
    invitation: Option<Invitation>,
    #[serde(default)]
    is_key_revoked: bool,
    #[serde(default, alias = "other_keys")]
    keys: Vec<ApiKey>,
    #[serde(default, alias = "other_seats")]
    seats: Vec<Seat>,
    #[serde(default)]
    created_by: Option<Hash>,
    #[serde(default)]
    is_erased: bool,
}

impl From<AnyAccount> for domain::Account {
    fn from(old: AnyAccount) -> Self {
        let key = old.key.filter(|_| !old.is_key_revoked);
        let key = key.map(|record| domain::ApiKey::default_key(record.restore()));
        let (login, invitation) = (old.login.restore(), old.invitation.restore());
        let has_owner = login.is_some() || invitation.is_some();
        let owner = domain::Seat { id: LoginId::FIRST_OWNER, role: Role::Owner, login, invitation };
        Self {
            id: old.id,
            name: old.name,
            created_at: old.created_at,
            disabled: old.disabled,
            subscription: old.subscription.restore(),
            keys: key.into_iter().chain(old.keys.restore()).collect(),
            webhook_key: old.webhook_key,
            retiring_webhook_key: old.retiring_webhook_key,
            seats: has_owner.then_some(owner).into_iter().chain(old.seats.restore()).collect(),
            created_by: old.created_by,
            is_erased: old.is_erased,
        }
    }
}

impl From<AnyAccount> for Account {
    fn from(any: AnyAccount) -> Self {
        Self::of(&domain::Account::from(any))
    }
}

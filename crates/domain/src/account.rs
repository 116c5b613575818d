//! Accounts and the changes that can be made to them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    AccountId, ApiKey, Hash, KeyId, LoginId, MAX_OTHER_KEYS, Plan, SigningKey, Subscription,
    Timestamp,
};

/// How long a replaced webhook secret keeps signing, so that receivers can switch over.
pub const SECRET_OVERLAP: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, PartialEq)]
pub struct Account {
    pub id: AccountId,
    pub name: String,
    pub created_at: Timestamp,
    pub disabled: bool,
    pub subscription: Subscription,
    /// Those that are not revoked.
    pub keys: Vec<ApiKey>,
    pub webhook_key: SigningKey,
    /// The key before the last rotation, and when it stops signing.
    pub retiring_webhook_key: Option<(SigningKey, Timestamp)>,
    pub seats: Vec<Seat>,
    /// The hash of the `Idempotency-Key` that created it.
    pub created_by: Option<Hash>,
    /// It is gone to everyone, and its records are being removed.
    pub is_erased: bool,
}

/// The most seats beside the first owner's. It bounds an account's record.
pub const MAX_OTHER_SEATS: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[derive(strum::IntoStaticStr, strum::EnumString, strum::VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Role {
    Owner,
    /// Sees scans and decides on them, and sees no keys, secrets or plans.
    Moderator,
}

/// One person's way into the dashboard. It has no login until its invitation is accepted.
#[derive(Clone, Debug, PartialEq)]
pub struct Seat {
    pub id: LoginId,
    pub role: Role,
    pub login: Option<Login>,
    pub invitation: Option<Invitation>,
}

impl Seat {
    pub fn is_invited(&self, token_hash: &Hash, now: Timestamp) -> bool {
        self.invitation
            .iter()
            .any(|link| link.token_hash.matches(token_hash) && now < link.expires_at)
    }
}

impl LoginId {
    /// The seat that an invitation without a role is for. It cannot be removed.
    pub const FIRST_OWNER: Self = Self(0);
}

/// The dashboard's credentials.
#[derive(Clone, Debug, PartialEq)]
pub struct Login {
    /// Trimmed and in lower case; unique among all logins.
    pub email: String,
    /// An argon2 hash in PHC form.
    pub password_hash: String,
}

/// A one-time link that sets the login.
#[derive(Clone, Debug, PartialEq)]
pub struct Invitation {
    pub token_hash: Hash,
    pub expires_at: Timestamp,
    /// Who made it, as the audit log names them. Formats 1 to 4 did not record that.
    pub by: Option<String>,
    /// Whom it is for, in the words of the one who made it.
    pub invitee: Option<String>,
}

#[derive(Clone, Debug)]
pub enum AccountChange {
    Name(String),
    Plan(Plan),
    /// Replaces the whole history of plans, which only an unused account may lose.
    Subscription(Subscription),
    /// `None` returns to the plan's own quota.
    Quota(Option<u64>),
    Disabled(bool),
    /// A default key replaces the one before it.
    AddKey(ApiKey),
    RevokeKey(KeyId),
    KeyUsed(KeyId, Timestamp),
    Erase,
    WebhookKey(SigningKey),
    /// Adds the seat, or gives its invitation to the one with the same id.
    Invite(Seat),
    RemoveSeat(LoginId),
    AcceptInvitation {
        token_hash: Hash,
        login: Login,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeRefused {
    InvitationInvalid,
    TooManySeats,
    TooManyKeys,
    NoSuchKey,
}

impl Account {
    /// After a refusal the account must be discarded, since it may have changed.
    pub fn apply(&mut self, change: AccountChange, now: Timestamp) -> Result<(), ChangeRefused> {
        match change {
            AccountChange::Name(name) => self.name = name,
            AccountChange::Plan(plan) => self.subscription.change_plan(plan, now.day()),
            AccountChange::Subscription(subscription) => self.subscription = subscription,
            AccountChange::Quota(quota) => self.subscription.change_quota(quota, now.day()),
            AccountChange::Disabled(disabled) => self.disabled = disabled,
            AccountChange::AddKey(key) => {
                self.keys.retain(|old| !(old.is_default && key.is_default));
                self.keys.insert(if key.is_default { 0 } else { self.keys.len() }, key);
                if self.keys.iter().filter(|key| !key.is_default).count() > MAX_OTHER_KEYS {
                    return Err(ChangeRefused::TooManyKeys);
                }
            }
            AccountChange::RevokeKey(id) => {
                let at = self.keys.iter().position(|key| key.record.id() == id);
                self.keys.remove(at.ok_or(ChangeRefused::NoSuchKey)?);
            }
            AccountChange::KeyUsed(id, at) => {
                let used = self.keys.iter_mut().filter(|key| key.record.id() == id);
                used.for_each(|key| key.record.used_at = Some(at));
            }
            AccountChange::Erase => (self.is_erased, self.disabled) = (true, true),
            AccountChange::WebhookKey(key) => {
                let replaced = std::mem::replace(&mut self.webhook_key, key);
                self.retiring_webhook_key = Some((replaced, now + SECRET_OVERLAP));
            }
            AccountChange::Invite(new) => {
                let is_open = |link: &Invitation| now < link.expires_at;
                self.seats
                    .retain(|seat| seat.login.is_some() || seat.invitation.iter().any(is_open));
                match self.seats.iter_mut().find(|seat| seat.id == new.id) {
                    Some(seat) => seat.invitation = new.invitation,
                    None => self.seats.push(new),
                }
                self.seats.sort_by_key(|seat| seat.id);
                if self.seats.iter().filter(|seat| seat.id != LoginId::FIRST_OWNER).count()
                    > MAX_OTHER_SEATS
                {
                    return Err(ChangeRefused::TooManySeats);
                }
            }
            AccountChange::RemoveSeat(id) => {
                let is_meant = |seat: &mut Seat| seat.id == id && id != LoginId::FIRST_OWNER;
                for seat in Vec::from_iter(self.seats.extract_if(.., is_meant)) {
                    self.end_invitations_from(&seat);
                }
            }
            AccountChange::AcceptInvitation { token_hash, login } => {
                let seat = self.seats.iter_mut().find(|seat| seat.is_invited(&token_hash, now));
                let seat =
                    seat.filter(|_| !self.disabled).ok_or(ChangeRefused::InvitationInvalid)?;
                let before = seat.clone();
                let is_another_person = before.login.iter().any(|old| old.email != login.email);
                (seat.invitation, seat.login) = (None, Some(login));
                if is_another_person {
                    self.end_invitations_from(&before);
                }
            }
        }
        Ok(())
    }

    /// An invitation whose maker is unknown may be this owner's, so it ends too.
    fn end_invitations_from(&mut self, gone: &Seat) {
        let Some(Login { email, .. }) = gone.login.as_ref().filter(|_| gone.role == Role::Owner)
        else {
            return;
        };
        let is_theirs = |link: &Invitation| link.by.as_ref().is_none_or(|by| by == email);
        self.seats.retain(|seat| {
            seat.id == LoginId::FIRST_OWNER || !seat.invitation.iter().any(is_theirs)
        });
    }

    pub fn first_owner(&self) -> Option<&Login> {
        self.seats.iter().find(|seat| seat.id == LoginId::FIRST_OWNER)?.login.as_ref()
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

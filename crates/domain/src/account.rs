//! Accounts and the changes that can be made to them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    AccountId, ApiKey, Hash, KeyId, KeyRecord, LoginId, MAX_OTHER_KEYS, Plan, SigningKey,
    Subscription, Timestamp,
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
    /// The first key, which regenerating replaces.
    pub key: KeyRecord,
    pub is_key_revoked: bool,
    pub other_keys: Vec<ApiKey>,
    pub webhook_key: SigningKey,
    /// The key before the last rotation, and when it stops signing.
    pub retiring_webhook_key: Option<(SigningKey, Timestamp)>,
    /// The first owner's, like `invitation`.
    pub login: Option<Login>,
    pub invitation: Option<Invitation>,
    pub other_seats: Vec<Seat>,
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

impl LoginId {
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
}

#[derive(Clone, Debug)]
pub enum AccountChange {
    Name(String),
    Plan(Plan),
    /// `None` returns to the plan's own quota.
    Quota(Option<u64>),
    Disabled(bool),
    Key(KeyRecord),
    AddKey(ApiKey),
    RevokeKey(KeyId),
    KeyUsed(KeyId, Timestamp),
    Erase,
    WebhookKey(SigningKey),
    /// For the first owner.
    Invite(Invitation),
    AddSeat(Seat),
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
    pub fn apply(&mut self, change: AccountChange, now: Timestamp) -> Result<(), ChangeRefused> {
        match change {
            AccountChange::Name(name) => self.name = name,
            AccountChange::Plan(plan) => self.subscription.change_plan(plan, now.day()),
            AccountChange::Quota(quota) => self.subscription.change_quota(quota, now.day()),
            AccountChange::Disabled(disabled) => self.disabled = disabled,
            AccountChange::Key(key) => (self.key, self.is_key_revoked) = (key, false),
            AccountChange::AddKey(_) if self.other_keys.len() >= MAX_OTHER_KEYS => {
                return Err(ChangeRefused::TooManyKeys);
            }
            AccountChange::AddKey(key) => self.other_keys.push(key),
            AccountChange::RevokeKey(id) => {
                self.keys().find(|key| key.record.id() == id).ok_or(ChangeRefused::NoSuchKey)?;
                self.is_key_revoked |= self.key.id() == id;
                self.other_keys.retain(|key| key.record.id() != id);
            }
            AccountChange::KeyUsed(id, at) => {
                let records =
                    self.other_keys.iter_mut().map(|key| &mut key.record).chain([&mut self.key]);
                records
                    .filter(|record| record.id() == id)
                    .for_each(|record| record.used_at = Some(at));
            }
            AccountChange::Erase => (self.is_erased, self.disabled) = (true, true),
            AccountChange::WebhookKey(key) => {
                let replaced: SigningKey = std::mem::replace(&mut self.webhook_key, key);
                self.retiring_webhook_key = Some((replaced, now + SECRET_OVERLAP));
            }
            AccountChange::Invite(invitation) => self.invitation = Some(invitation),
            AccountChange::AddSeat(seat) => {
                let is_open = |link: &Invitation| now < link.expires_at;
                self.other_seats
                    .retain(|it| it.login.is_some() || it.invitation.iter().any(is_open));
                if self.other_seats.len() >= MAX_OTHER_SEATS {
                    return Err(ChangeRefused::TooManySeats);
                }
                self.other_seats.push(seat);
            }
            AccountChange::RemoveSeat(id) => self.other_seats.retain(|seat| seat.id != id),
            AccountChange::AcceptInvitation { token_hash, login } => {
                let invited: Seat = self
                    .invited_seat(&token_hash, now)
                    .filter(|_| !self.disabled)
                    .ok_or(ChangeRefused::InvitationInvalid)?;
                match self.other_seats.iter_mut().find(|seat| seat.id == invited.id) {
                    Some(seat) => (seat.invitation, seat.login) = (None, Some(login)),
                    None => (self.invitation, self.login) = (None, Some(login)),
                }
            }
        }
        Ok(())
    }

    /// The first owner's comes first.
    pub fn seats(&self) -> impl Iterator<Item = Seat> {
        let (login, invitation) = (self.login.clone(), self.invitation.clone());
        let first = Seat { id: LoginId::FIRST_OWNER, role: Role::Owner, login, invitation };
        std::iter::once(first).chain(self.other_seats.iter().cloned())
    }

    pub fn invited_seat(&self, token_hash: &Hash, now: Timestamp) -> Option<Seat> {
        let is_it =
            |link: &Invitation| link.token_hash.matches(token_hash) && now < link.expires_at;
        self.seats().find(|seat| seat.invitation.iter().any(is_it))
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

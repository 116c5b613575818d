//! Accounts, their logins and their usage.

use std::time::Duration;

use cordon_domain::{
    Account, AccountChange, AccountId, ApiKey, Day, DayTally, Hash, Invitation, KeyRecord, Login,
    LoginId, Plan, Role, Seat, Secret, SigningKey, Subscription, Timestamp, Usage,
};
use cordon_store::Commit;

use super::editor::AuditEntry;
use super::{AuditedCordon, Cordon};
use crate::{Error, random_bytes};

const INVITATION_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct NewAccount {
    pub account: Account,
    /// Only its hash is stored, so this is the one chance to show it.
    pub api_key: Secret,
}

impl AuditedCordon {
    /// A repeat, with the same idempotency key and name, gives the same account and a new API key,
    /// for as long as the first has not been used. It gets the plan and quota of the repeat.
    pub async fn create_account(
        &self,
        name: String,
        plan: Plan,
        quota: Option<u64>,
        idempotency_key: Option<&[u8]>,
    ) -> Result<NewAccount, Error> {
        let (now, created_by) = (self.now(), idempotency_key.map(Hash::of));
        let subscription = Subscription::new(plan, quota, now.day());
        if let Some(account) =
            created_by.map(|hash| self.0.store.account_by_creation(&hash)).transpose()?.flatten()
        {
            let is_unused = self.keys(&account).iter().all(|key| key.record.used_at.is_none());
            if account.name != name || !is_unused {
                return Err(Error::IdempotencyConflict);
            }
            let today = (
                account.subscription.plan(now.day()),
                account.subscription.quota_override(now.day()),
            );
            let changes =
                (today != (plan, quota)).then_some(AccountChange::Subscription(subscription));
            let account = self.change_account(account.id, Vec::from_iter(changes)).await?;
            return Ok(NewAccount {
                api_key: self.regenerate_key(account.id, None).await?,
                account,
            });
        }
        let (id, api_key) = (AccountId(self.0.ids.next(now)), Secret::api_key(random_bytes()));
        let account = Account {
            id,
            name,
            created_at: now,
            disabled: false,
            subscription,
            keys: vec![ApiKey::default_key(KeyRecord::new(&api_key, now))],
            webhook_key: SigningKey::new(random_bytes()),
            retiring_webhook_key: None,
            seats: Vec::new(),
            created_by,
            is_erased: false,
        };
        let create = Commit::CreateAccount(Box::new(account.clone()));
        self.commit(AuditEntry::new("account.create", id, id), create, Error::AccountNotFound)
            .await?;
        tracing::info!(account_id = %id, "account created");
        Ok(NewAccount { account, api_key })
    }

    pub(super) async fn change(
        &self,
        entry: AuditEntry,
        id: AccountId,
        changes: Vec<AccountChange>,
    ) -> Result<(), Error> {
        self.commit(
            entry,
            Commit::ChangeAccount { id, changes, now: self.now() },
            Error::AccountNotFound,
        )
        .await
    }

    /// All changes apply, or none.
    pub async fn change_account(
        &self,
        id: AccountId,
        changes: Vec<AccountChange>,
    ) -> Result<Account, Error> {
        let describe = |change: &AccountChange| match change {
            AccountChange::Name(_) => Some("name".to_owned()),
            AccountChange::Plan(plan) => Some(format!("plan={plan}")),
            AccountChange::Subscription(new) => Some(format!("plan={}", new.first.plan)),
            AccountChange::Quota(quota) => Some(format!("quota={}", serde_json::json!(quota))),
            AccountChange::Disabled(disabled) => Some(format!("disabled={disabled}")),
            _ => None,
        };
        if !changes.is_empty() {
            let detail = Some(Vec::from_iter(changes.iter().filter_map(describe)).join(" "));
            self.change(
                AuditEntry { detail, ..AuditEntry::new("account.update", id, id) },
                id,
                changes,
            )
            .await?;
        }
        self.account(id)
    }

    pub async fn rotate_webhook_secret(&self, id: AccountId) -> Result<Secret, Error> {
        let key = SigningKey::new(random_bytes());
        self.change(
            AuditEntry::new("webhook_secret.rotate", id, id),
            id,
            vec![AccountChange::WebhookKey(key.clone())],
        )
        .await?;
        tracing::info!(account_id = %id, "webhook secret rotated");
        Ok(key.webhook_secret())
    }

    /// A token that sets a dashboard login once, and when it expires. With a role it is for one more
    /// person. Without, it is for the first owner, and replaces any earlier token of theirs.
    pub async fn invite(
        &self,
        id: AccountId,
        role: Option<Role>,
        invitee: Option<String>,
    ) -> Result<(Secret, Timestamp), Error> {
        let (token, now) = (Secret::token(random_bytes()), self.now());
        let (expires_at, by) = (now + INVITATION_LIFETIME, Some(self.actor.clone()));
        let invitation = Invitation { token_hash: token.hash(), expires_at, by, invitee };
        let seat = Seat {
            id: role.map_or(LoginId::FIRST_OWNER, |_| LoginId(self.0.ids.next(now))),
            role: role.unwrap_or(Role::Owner),
            login: None,
            invitation: Some(invitation),
        };
        let entry = AuditEntry {
            detail: Some(seat.role.into_str().to_owned()),
            ..AuditEntry::new("login.invite", id, seat.id)
        };
        self.change(entry, id, vec![AccountChange::Invite(seat)]).await?;
        Ok((token, expires_at))
    }

    pub async fn accept_invitation(&self, token: &str, login: Login) -> Result<Account, Error> {
        let (Account { id, .. }, seat) = self.invited_seat(token)?;
        let accept =
            AccountChange::AcceptInvitation { token_hash: Hash::of(token.as_bytes()), login };
        self.change(AuditEntry::new("login.set", id, seat.id), id, vec![accept]).await?;
        self.account(id)
    }

    pub async fn remove_seat(&self, id: AccountId, seat: LoginId) -> Result<(), Error> {
        self.change(
            AuditEntry::new("login.remove", id, seat),
            id,
            vec![AccountChange::RemoveSeat(seat)],
        )
        .await
    }
}

impl Cordon {
    /// Whether quotas are enforced, and plans and prices shown.
    pub fn has_billing(&self) -> bool {
        self.0.settings.enforces_quotas
    }

    pub fn account(&self, id: AccountId) -> Result<Account, Error> {
        self.0.store.account(id)?.filter(|account| !account.is_erased).ok_or(Error::AccountNotFound)
    }

    /// Oldest first.
    pub fn accounts(&self) -> Result<Vec<Account>, Error> {
        Ok(self.0.store.accounts()?.into_iter().filter(|account| !account.is_erased).collect())
    }

    pub fn invited_seat(&self, token: &str) -> Result<(Account, Seat), Error> {
        let hash = Hash::of(token.as_bytes());
        let account = self.0.store.account_by_invitation(&hash)?;
        let seat = account
            .iter()
            .flat_map(|account| &account.seats)
            .find(|seat| seat.is_invited(&hash, self.now()))
            .cloned();
        match account.zip(seat) {
            Some((account, _)) if account.disabled => Err(Error::AccountDisabled),
            invited => invited.ok_or(Error::InvitationInvalid),
        }
    }

    pub fn account_by_email(&self, email: &str) -> Result<Option<Account>, Error> {
        Ok(self.0.store.account_by_email(email)?)
    }

    pub fn usage(&self, account: &Account) -> Result<Usage, Error> {
        Ok(self.0.store.usage(account, self.now().day())?)
    }

    /// Every period so far, newest first.
    pub fn usage_history(&self, account: &Account) -> Result<Vec<Usage>, Error> {
        let usage = |period| Ok(self.0.store.usage_in(account.id, period)?);
        account.subscription.periods(self.now().day()).map(usage).collect()
    }

    /// The days from `start` up to `end` on which the account submitted anything.
    pub fn daily_tallies(
        &self,
        account: AccountId,
        start: Day,
        end: Day,
    ) -> Result<Vec<(Day, DayTally)>, Error> {
        Ok(self.0.store.tallies(account, start, end)?)
    }
}

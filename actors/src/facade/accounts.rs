//! Accounts, their credentials and their usage.

use std::time::Duration;

use cordon_domain::{
    Account, AccountChange, AccountId, Day, DayTally, Hash, Invitation, KeyRecord, Login, LoginId,
    Plan, Role, Seat, Secret, SigningKey, Subscription, Timestamp, Usage,
};
use cordon_store::{Commit, Refusal};

use super::Cordon;
use crate::{Error, random_bytes};

const INVITATION_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct NewAccount {
    pub account: Account,
    /// Only its hash is stored, so this is the one chance to show it.
    pub api_key: Secret,
}

impl Cordon {
    pub async fn create_account(
        &self,
        name: String,
        plan: Plan,
        quota: Option<u64>,
    ) -> Result<NewAccount, Error> {
        let now: Timestamp = self.now();
        let api_key = Secret::api_key(random_bytes());
        let account = Account {
            id: AccountId(self.0.ids.next(now)),
            name,
            created_at: now,
            disabled: false,
            subscription: Subscription::new(plan, quota, now.day()),
            key: KeyRecord::new(&api_key, now),
            webhook_key: SigningKey::new(random_bytes()),
            retiring_webhook_key: None,
            login: None,
            invitation: None,
            other_seats: Vec::new(),
        };
        self.0.writer.commit(Commit::CreateAccount(Box::new(account.clone()))).await??;
        tracing::info!(account_id = %account.id, %plan, "account created");
        Ok(NewAccount { account, api_key })
    }

    pub fn account(&self, id: AccountId) -> Result<Account, Error> {
        self.0.store.account(id)?.ok_or(Error::AccountNotFound)
    }

    /// Oldest first.
    pub fn accounts(&self) -> Result<Vec<Account>, Error> {
        Ok(self.0.store.accounts()?)
    }

    /// The enabled account that has this key. Only hashes are compared, so timing tells
    /// nothing about any key.
    pub fn authenticate(&self, api_key: &[u8]) -> Result<Option<Account>, Error> {
        let hash = Hash::of(api_key);
        let account: Option<Account> = self.0.store.account_by_key(&hash)?;
        Ok(account.filter(|account| account.key.hash.matches(&hash) && !account.disabled))
    }

    /// All changes apply, or none.
    pub async fn change_account(
        &self,
        id: AccountId,
        changes: Vec<AccountChange>,
    ) -> Result<Account, Error> {
        match self.0.writer.commit(Commit::ChangeAccount { id, changes, now: self.now() }).await? {
            Ok(_) => self.account(id),
            Err(Refusal::NotFound) => Err(Error::AccountNotFound),
            Err(refusal) => Err(refusal.into()),
        }
    }

    /// The old key stops working in the same commit.
    pub async fn regenerate_key(&self, id: AccountId) -> Result<Secret, Error> {
        let key = Secret::api_key(random_bytes());
        self.change_account(id, vec![AccountChange::Key(KeyRecord::new(&key, self.now()))]).await?;
        tracing::info!(account_id = %id, "API key regenerated");
        Ok(key)
    }

    pub async fn rotate_webhook_secret(&self, id: AccountId) -> Result<Secret, Error> {
        let key = SigningKey::new(random_bytes());
        self.change_account(id, vec![AccountChange::WebhookKey(key.clone())]).await?;
        tracing::info!(account_id = %id, "webhook secret rotated");
        Ok(key.webhook_secret())
    }

    /// A token that sets a dashboard login once, and when it expires. With a role it is for one more
    /// person. Without, it is for the first owner, and replaces any earlier token of theirs.
    pub async fn invite(
        &self,
        id: AccountId,
        role: Option<Role>,
    ) -> Result<(Secret, Timestamp), Error> {
        let (token, now) = (Secret::token(random_bytes()), self.now());
        let invitation =
            Invitation { token_hash: token.hash(), expires_at: now + INVITATION_LIFETIME };
        let change = match role {
            Some(role) => {
                let (id, invitation) = (LoginId(self.0.ids.next(now)), Some(invitation));
                AccountChange::AddSeat(Seat { id, role, login: None, invitation })
            }
            None => AccountChange::Invite(invitation),
        };
        self.change_account(id, vec![change]).await?;
        Ok((token, now + INVITATION_LIFETIME))
    }

    pub fn invited_seat(&self, token: &str) -> Result<(Account, Seat), Error> {
        let hash = Hash::of(token.as_bytes());
        let account: Option<Account> = self.0.store.account_by_invitation(&hash)?;
        let seat = account.as_ref().and_then(|account| account.invited_seat(&hash, self.now()));
        account.zip(seat).ok_or(Error::InvitationInvalid)
    }

    pub async fn accept_invitation(&self, token: &str, login: Login) -> Result<Account, Error> {
        let accept =
            AccountChange::AcceptInvitation { token_hash: Hash::of(token.as_bytes()), login };
        self.change_account(self.invited_seat(token)?.0.id, vec![accept]).await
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

//! Every change but a submission is made in someone's name, and audited in its own commit.

use cordon_domain::{AccountId, AuditEvent, AuditId};
use cordon_store::{Commit, Refusal, Store};

use super::Cordon;
use crate::Error;

/// A [`Cordon`] that can change things.
#[derive(Clone, derive_more::Deref)]
pub struct AuditedCordon {
    #[deref]
    cordon: Cordon,
    pub(super) actor: String,
}

/// What the audit log says of a change.
pub(super) struct AuditEntry {
    pub(super) action: &'static str,
    pub(super) account: Option<AccountId>,
    pub(super) target: String,
    pub(super) detail: Option<String>,
}

impl AuditEntry {
    pub(super) fn new(action: &'static str, account: AccountId, target: impl ToString) -> Self {
        Self { action, account: Some(account), target: target.to_string(), detail: None }
    }
}

impl Cordon {
    pub fn by(&self, actor: impl ToString) -> AuditedCordon {
        AuditedCordon { cordon: self.clone(), actor: actor.to_string() }
    }

    /// For what the server does of its own accord.
    pub fn by_system(&self) -> AuditedCordon {
        self.by("system")
    }

    /// Newest first, and the cursor of the next page if there is one.
    pub async fn audit_events(
        &self,
        before: Option<AuditId>,
        limit: usize,
        is_wanted: impl Fn(&AuditEvent) -> bool + Send + 'static,
    ) -> Result<(Vec<AuditEvent>, Option<AuditId>), Error> {
        Ok(self
            .0
            .storage
            .offload(move |store: &Store| store.audit_events(before, limit, is_wanted))
            .await?)
    }
}

impl AuditedCordon {
    /// `absent` is the error if what it changes is not there.
    pub(super) async fn commit(
        &self,
        entry: AuditEntry,
        change: Commit,
        absent: Error,
    ) -> Result<(), Error> {
        let (AuditEntry { action, account, target, detail }, at) = (entry, self.now());
        let (id, actor) = (AuditId(self.0.ids.next(at)), self.actor.clone());
        let event =
            AuditEvent { id, at, actor, action: action.to_owned(), target, account, detail };
        match self.0.writer.commit(Commit::Audited(Box::new(event), Box::new(change))).await? {
            Err(Refusal::NotFound) => Err(absent),
            outcome => Ok(outcome.map(drop)?),
        }
    }
}

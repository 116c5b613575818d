//! Admission control. Work takes a permit before it takes memory or disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use cordon_domain::AccountId;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use crate::Error;

/// The `[capacity]` settings. Each account's share is below the total, so that no account can
/// use up the server.
#[derive(Clone, Debug, Serialize, Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    #[default(100_000)]
    pub unfinished_scans: u64,
    #[default(20_000)]
    pub unfinished_scans_per_account: u64,
    #[default(256 << 30)]
    pub spool_bytes: u64,
    #[default(64 << 30)]
    pub spool_bytes_per_account: u64,
    /// Open connections. The limit on open files may allow fewer.
    #[default(16_384)]
    pub connections: u64,
    #[default(2_048)]
    pub uploads: u64,
    #[default(512)]
    pub uploads_per_account: u64,
    #[default(8_192)]
    pub waiting_requests: u64,
    #[default(2_048)]
    pub waiting_requests_per_account: u64,
    /// New work is refused below this, which leaves room to record the work already accepted.
    #[default(16 << 20)]
    pub min_free_disk_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Resource {
    Scans,
    SpoolBytes,
    Uploads,
    Waiters,
    Previews,
    /// Scans that have their file. Not limited; counted for draining.
    Files,
}

impl Resource {
    /// The total, one account's share, and what to call it in a refusal.
    fn bounds(self, limits: &Limits) -> (u64, u64, &'static str) {
        match self {
            Self::Scans => {
                (limits.unfinished_scans, limits.unfinished_scans_per_account, "unfinished scans")
            }
            Self::SpoolBytes => (
                limits.spool_bytes,
                limits.spool_bytes_per_account,
                "bytes waiting to be scanned or held",
            ),
            Self::Uploads => (limits.uploads, limits.uploads_per_account, "uploads in progress"),
            Self::Waiters => {
                (limits.waiting_requests, limits.waiting_requests_per_account, "waiting requests")
            }
            Self::Previews => (16, 4, "previews in progress"),
            Self::Files => (u64::MAX, u64::MAX, "files"),
        }
    }
}

pub(crate) struct Capacity {
    limits: Limits,
    /// `None` holds the total.
    held: Mutex<BTreeMap<(Resource, Option<AccountId>), u64>>,
}

/// A share of one resource, returned when dropped.
pub(crate) struct Permit {
    capacity: Arc<Capacity>,
    account: AccountId,
    resource: Resource,
    amount: u64,
}

impl Capacity {
    pub(crate) fn new(limits: Limits) -> Arc<Self> {
        Arc::new(Self { limits, held: Mutex::default() })
    }

    pub(crate) fn take(
        self: &Arc<Self>,
        account: AccountId,
        resource: Resource,
        amount: u64,
    ) -> Result<Permit, Error> {
        let mut permit = Permit { capacity: Arc::clone(self), account, resource, amount: 0 };
        permit.grow(amount)?;
        Ok(permit)
    }

    /// Fails if no more of it could be taken. Unlike taking some, it never stands in another's way.
    pub(crate) fn require_room(&self, account: AccountId, resource: Resource) -> Result<(), Error> {
        let (total, share, name) = resource.bounds(&self.limits);
        let has_room =
            self.held(resource, None) < total && self.held(resource, Some(account)) < share;
        if has_room { Ok(()) } else { Err(Error::Overloaded(name)) }
    }

    /// For work that was already accepted, which no limit may refuse.
    pub(crate) fn force(
        self: &Arc<Self>,
        account: AccountId,
        resource: Resource,
        amount: u64,
    ) -> Permit {
        let mut held = self.held.lock();
        for holder in [None, Some(account)] {
            *held.entry((resource, holder)).or_default() += amount;
        }
        Permit { capacity: Arc::clone(self), account, resource, amount }
    }

    /// By one account, or with `None` by all.
    pub(crate) fn held(&self, resource: Resource, holder: Option<AccountId>) -> u64 {
        self.held.lock().get(&(resource, holder)).copied().unwrap_or(0)
    }
}

impl Permit {
    /// A second permit for the same share, which takes over from this one.
    pub(crate) fn successor(&self) -> Self {
        self.capacity.force(self.account, self.resource, self.amount)
    }

    pub(crate) fn amount(&self) -> u64 {
        self.amount
    }

    pub(crate) fn grow(&mut self, more: u64) -> Result<(), Error> {
        let (total, share, name) = self.resource.bounds(&self.capacity.limits);
        let holders =
            [((self.resource, None), total), ((self.resource, Some(self.account)), share)];
        let mut held = self.capacity.held.lock();
        for (holder, limit) in holders {
            if held.get(&holder).copied().unwrap_or(0).saturating_add(more) > limit {
                return Err(Error::Overloaded(name));
            }
        }
        for (holder, _) in holders {
            *held.entry(holder).or_default() += more;
        }
        self.amount += more;
        Ok(())
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut held = self.capacity.held.lock();
        for holder in [None, Some(self.account)] {
            if let Some(amount) = held.get_mut(&(self.resource, holder)) {
                *amount = amount.saturating_sub(self.amount);
            }
        }
    }
}

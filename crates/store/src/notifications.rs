//! Notifications, and the outbox of those that are due.

use std::time::Duration;

use cordon_domain::{
    AccountId, Endpoint, Hash, Notification, NotificationKey, Scan, ScanEvent, ScanKey, Timestamp,
};
use url::{Position, Url};

use crate::Store;
use crate::keys::{self};
use crate::records::{decode, decode_positional, v2};
use crate::transaction::Transaction;
use crate::view::{Order, View};
use crate::{StoreError, index};

/// A notification that has yet to be delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutboxEntry {
    pub key: NotificationKey,
    /// The delivery's turn. Of two entries for one notification, the higher is the newer.
    pub turn: u32,
    pub due_at: Timestamp,
    /// The longest that it should wait, whatever the time of day says.
    pub planned_wait: Duration,
    /// Equal for one account's notifications to one host and port.
    pub host: u64,
    /// Equal for those that also have the same path.
    pub endpoint: u64,
}

impl OutboxEntry {
    pub fn of(Notification { key, url, delivery, .. }: &Notification) -> Option<Self> {
        let due_at = delivery.due_at()?;
        let url = Url::parse(url).ok();
        let digest_up_to = |end: Position| {
            let target: &str = url.as_ref().map_or("", |url| &url[Position::BeforeHost..end]);
            let digest = Hash::of(&[&key.scan.account.0.to_be_bytes(), target.as_bytes()].concat());
            u64::from_be_bytes(std::array::from_fn(|index| digest.0[index]))
        };
        Some(Self {
            key: *key,
            turn: delivery.turn,
            due_at,
            planned_wait: delivery.planned_wait(),
            host: digest_up_to(Position::AfterPort),
            endpoint: digest_up_to(Position::AfterPath),
        })
    }
}

/// An older scan holds its own webhook, until a change gives that a record of its own.
pub(crate) fn load(
    view: View<'_>,
    key: NotificationKey,
) -> Result<Option<Notification>, StoreError> {
    let own = view.get(&keys::of_notification(keys::NOTIFICATION, key))?;
    if own.is_some() || key.number > 0 {
        return Ok(own);
    }
    let scan_key = keys::of_scan(keys::SCAN, key.scan);
    let Some(scan) = view.raw(&scan_key)? else { return Ok(None) };
    Ok(decode_positional(&scan_key, &scan)?.and_then(v2::Scan::into_completion))
}

impl Store {
    /// By name.
    pub fn endpoints(&self, account: AccountId) -> Result<Vec<Endpoint>, StoreError> {
        self.database.read(|view| endpoints(view, account))
    }
}

pub(crate) fn endpoints(view: View<'_>, account: AccountId) -> Result<Vec<Endpoint>, StoreError> {
    let records = view.range(
        keys::under(&keys::of_account(keys::ENDPOINT, account)),
        Order::Ascending,
        usize::MAX,
    )?;
    records.iter().map(|(key, value)| decode(key, value)).collect()
}

/// Puts the scan's event in the outbox for each receiver. `event` is not called if there is none.
pub(crate) fn announce(
    transaction: &mut Transaction<'_>,
    scan: &Scan,
    event: impl FnOnce() -> Option<ScanEvent>,
) -> Result<Vec<OutboxEntry>, StoreError> {
    let endpoints = endpoints(transaction.view(), scan.key.account)?;
    let event = (scan.webhook_url.is_some() || !endpoints.is_empty()).then(event).flatten();
    let all = event.iter().flat_map(|event| scan.notifications(event, &endpoints));
    all.filter_map(|notification| save(transaction, None, &notification).transpose()).collect()
}

pub(crate) fn save(
    transaction: &mut Transaction<'_>,
    old: Option<&Notification>,
    new: &Notification,
) -> Result<Option<OutboxEntry>, StoreError> {
    let old_index = old.map(index::of_notification).unwrap_or_default();
    transaction.reindex(&old_index, &index::of_notification(new), &())?;
    transaction.put(keys::of_notification(keys::NOTIFICATION, new.key), new)?;
    Ok(OutboxEntry::of(new))
}

/// Call it while the scan is still there.
pub(crate) fn delete_all(
    transaction: &mut Transaction<'_>,
    scan: ScanKey,
) -> Result<(), StoreError> {
    let (view, own) = (transaction.view(), keys::under(&keys::of_scan(keys::NOTIFICATION, scan)));
    let mut all: Vec<Notification> =
        load(view, NotificationKey::completion(scan))?.into_iter().collect();
    for (key, value) in view.range(own, Order::Ascending, usize::MAX)? {
        all.push(decode(&key, &value)?);
    }
    for notification in all {
        transaction.reindex(&index::of_notification(&notification), &[], &())?;
        transaction.set(keys::of_notification(keys::NOTIFICATION, notification.key), None);
    }
    Ok(())
}

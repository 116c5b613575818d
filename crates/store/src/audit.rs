//! The log of who changed what. Names are kept apart, among their account's records, and go with it.

use cordon_domain::{AuditEvent, AuditId};

use crate::records::decode;
use crate::transaction::Transaction;
use crate::view::{Order, View};
use crate::{Store, StoreError, keys};

const RECORDS_PER_READ: usize = 256;
/// A filter that almost nothing matches returns a short page and a cursor after this many.
const MAX_EXAMINED: usize = 100_000;

pub(crate) fn record(
    transaction: &mut Transaction<'_>,
    event: &AuditEvent,
) -> Result<(), StoreError> {
    let nameless = event.without_names();
    if let Some(account) = event.account.filter(|_| nameless != *event) {
        transaction.put(keys::audit_names(account, event.id), event)?;
    }
    transaction.put(keys::audit(event.id), &nameless)
}

impl Store {
    /// Newest first, and the cursor of the next page if there is one.
    pub fn audit_events(
        &self,
        before: Option<AuditId>,
        limit: usize,
        is_wanted: impl Fn(&AuditEvent) -> bool,
    ) -> Result<(Vec<AuditEvent>, Option<AuditId>), StoreError> {
        let (mut cursor, mut events) = (before.unwrap_or(AuditId(u128::MAX)), Vec::new());
        for _ in 0..MAX_EXAMINED / RECORDS_PER_READ {
            let older = self.database.read(|view| read_before(view, cursor))?;
            if older.is_empty() {
                return Ok((events, None));
            }
            for event in older {
                if is_wanted(&event) && events.len() == limit {
                    return Ok((events, Some(cursor)));
                }
                cursor = event.id;
                events.extend(Some(event).filter(&is_wanted));
            }
        }
        Ok((events, Some(cursor)))
    }
}

fn read_before(view: View<'_>, cursor: AuditId) -> Result<Vec<AuditEvent>, StoreError> {
    let with_names = |event: AuditEvent| {
        let whole = event.account.map(|account| view.get(&keys::audit_names(account, event.id)));
        Ok(whole.transpose()?.flatten().unwrap_or(event))
    };
    let records = view.range(
        keys::audit(AuditId(0))..keys::audit(cursor),
        Order::Descending,
        RECORDS_PER_READ,
    )?;
    records.iter().map(|(key, value)| with_names(decode(key, value)?)).collect()
}

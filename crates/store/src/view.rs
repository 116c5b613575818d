//! Reading records: sled's contents with an overlay laid over them.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Range;

use sled::IVec;

use crate::StoreError;
use crate::keys::Key;
use crate::records::{Stored, decode};

/// Values that stand in for sled's. `None` hides a key.
pub(crate) type Overlay = BTreeMap<Key, Option<IVec>>;
pub(crate) type Record = (IVec, IVec);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    Ascending,
    Descending,
}

/// The records as of one moment.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub(crate) tree: &'a sled::Tree,
    pub(crate) overlay: &'a Overlay,
}

impl View<'_> {
    pub(crate) fn raw(&self, key: &[u8]) -> Result<Option<IVec>, StoreError> {
        match self.overlay.get(key) {
            Some(overlaid) => Ok(overlaid.clone()),
            None => Ok(self.tree.get(key)?),
        }
    }

    pub(crate) fn get<T: Stored>(&self, key: &[u8]) -> Result<Option<T>, StoreError> {
        self.raw(key)?.map(|value| decode(key, &value)).transpose()
    }

    /// Up to `limit` records, from one end of a range.
    pub(crate) fn range(
        &self,
        range: Range<Key>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<Record>, StoreError> {
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let mut stored = self.tree.range(range.clone());
        let mut overlaid = self.overlay.range(range);
        let ascending = order == Order::Ascending;
        let mut next_stored = || if ascending { stored.next() } else { stored.next_back() };
        let mut next_overlaid = || if ascending { overlaid.next() } else { overlaid.next_back() };

        let mut records = Vec::new();
        let (mut stored_head, mut overlaid_head) = (next_stored().transpose()?, next_overlaid());
        while records.len() < limit {
            let stored_comes = match (&stored_head, overlaid_head) {
                (None, None) => break,
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
                (Some((stored, _)), Some((overlaid, _))) if ascending => stored[..].cmp(overlaid),
                (Some((stored, _)), Some((overlaid, _))) => overlaid[..].cmp(stored),
            };
            if stored_comes.is_le() {
                let record = std::mem::replace(&mut stored_head, next_stored().transpose()?);
                records.extend(record.filter(|_| stored_comes.is_lt()));
            }
            if stored_comes.is_ge()
                && let Some((key, Some(value))) =
                    std::mem::replace(&mut overlaid_head, next_overlaid())
            {
                records.push((key[..].into(), value.clone()));
            }
        }
        Ok(records)
    }
}

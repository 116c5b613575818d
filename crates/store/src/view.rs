//! Reading records: sled's contents with a mask laid over them.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Range;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sled::IVec;

use crate::StoreError;
use crate::keys::Key;

/// Values that stand in for sled's. `None` hides a key.
pub(crate) type Mask = BTreeMap<Key, Option<IVec>>;
pub(crate) type Record = (IVec, IVec);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    Ascending,
    Descending,
}

#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub(crate) tree: &'a sled::Tree,
    pub(crate) mask: &'a Mask,
}

impl View<'_> {
    pub(crate) fn raw(&self, key: &[u8]) -> Result<Option<IVec>, StoreError> {
        match self.mask.get(key) {
            Some(masked) => Ok(masked.clone()),
            None => Ok(self.tree.get(key)?),
        }
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>, StoreError> {
        self.raw(key)?.map(|value| decode(&value)).transpose()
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
        let mut masked = self.mask.range(range);
        let ascending: bool = order == Order::Ascending;
        let mut next_stored = || if ascending { stored.next() } else { stored.next_back() };
        let mut next_masked = || if ascending { masked.next() } else { masked.next_back() };

        let mut records: Vec<Record> = Vec::new();
        let (mut stored_head, mut masked_head) = (next_stored().transpose()?, next_masked());
        while records.len() < limit {
            let stored_comes: Ordering = match (&stored_head, masked_head) {
                (None, None) => break,
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
                (Some((stored, _)), Some((masked, _))) if ascending => stored[..].cmp(masked),
                (Some((stored, _)), Some((masked, _))) => masked[..].cmp(stored),
            };
            if stored_comes.is_le() {
                let record = std::mem::replace(&mut stored_head, next_stored().transpose()?);
                records.extend(record.filter(|_| stored_comes.is_lt()));
            }
            if stored_comes.is_ge()
                && let Some((key, Some(value))) = std::mem::replace(&mut masked_head, next_masked())
            {
                records.push((key[..].into(), value.clone()));
            }
        }
        Ok(records)
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Result<IVec, StoreError> {
    let bytes = rmp_serde::to_vec(value).map_err(|error| StoreError::Damaged(error.to_string()))?;
    Ok(bytes[..].into())
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, StoreError> {
    rmp_serde::from_slice(bytes).map_err(|error| {
        StoreError::Damaged(format!("unreadable {}: {error}", std::any::type_name::<T>()))
    })
}

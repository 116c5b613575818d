//! The changes of one group of commits, gathered before any of them reaches sled.

use std::collections::BTreeMap;
use std::sync::Arc;

use cordon_domain::{AccountId, Subscription};
use serde::Serialize;
use sled::IVec;

use crate::StoreError;
use crate::keys::Key;
use crate::view::{Mask, View, encode};

pub(crate) struct Transaction<'a> {
    tree: &'a sled::Tree,
    changes: Mask,
    /// What the current commit replaced in `changes`, in case it is refused half way.
    replaced: Vec<(Key, Option<Option<IVec>>)>,
    /// Those read so far, since a group's scans mostly belong to a few accounts.
    pub(crate) subscriptions: BTreeMap<AccountId, Arc<Subscription>>,
}

impl<'a> Transaction<'a> {
    pub(crate) fn new(tree: &'a sled::Tree) -> Self {
        Self { tree, changes: Mask::new(), replaced: Vec::new(), subscriptions: BTreeMap::new() }
    }

    /// Sees the changes so far.
    pub(crate) fn view(&self) -> View<'_> {
        View { tree: self.tree, mask: &self.changes }
    }

    pub(crate) fn put(&mut self, key: Key, value: &impl Serialize) -> Result<(), StoreError> {
        self.set(key, Some(encode(value)?));
        Ok(())
    }

    pub(crate) fn set(&mut self, key: Key, value: Option<IVec>) {
        let replaced: Option<Option<IVec>> = self.changes.insert(key.clone(), value);
        self.replaced.push((key, replaced));
    }

    /// Turns one set of derived records into another, touching only those that differ.
    pub(crate) fn replace(&mut self, old: Vec<(Key, IVec)>, new: Vec<(Key, IVec)>) {
        for (key, _) in &old {
            if !new.iter().any(|(kept, _)| kept == key) {
                self.set(key.clone(), None);
            }
        }
        for entry in new.into_iter().filter(|entry| !old.contains(entry)) {
            self.set(entry.0, Some(entry.1));
        }
    }

    /// Keeps all of `change`'s writes if it succeeds, and none if it fails.
    pub(crate) fn atomically<T, E>(
        &mut self,
        change: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        self.replaced.clear();
        let result: Result<T, E> = change(self);
        if result.is_err() {
            while let Some((key, replaced)) = self.replaced.pop() {
                match replaced {
                    Some(value) => self.changes.insert(key, value),
                    None => self.changes.remove(&key),
                };
            }
        }
        result
    }

    pub(crate) fn into_changes(self) -> Mask {
        self.changes
    }
}

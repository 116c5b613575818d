//! The changes of one group of commits, gathered before any of them reaches sled.

use sled::IVec;

use crate::StoreError;
use crate::keys::Key;
use crate::records::{Stored, encode};
use crate::view::{Overlay, View};

/// Changes that are not in the journal yet.
pub(crate) struct Transaction<'a> {
    tree: &'a sled::Tree,
    changes: Overlay,
    /// What the current commit replaced in `changes`, in case it is refused half way.
    replaced: Vec<(Key, Option<Option<IVec>>)>,
}

impl<'a> Transaction<'a> {
    pub(crate) fn new(tree: &'a sled::Tree) -> Self {
        Self { tree, changes: Overlay::new(), replaced: Vec::new() }
    }

    /// Sees the changes so far.
    pub(crate) fn view(&self) -> View<'_> {
        View { tree: self.tree, overlay: &self.changes }
    }

    pub(crate) fn put(&mut self, key: Key, value: &impl Stored) -> Result<(), StoreError> {
        let bytes = encode(&key, value)?;
        self.set(key, Some(bytes));
        Ok(())
    }

    pub(crate) fn set(&mut self, key: Key, value: Option<IVec>) {
        let replaced = self.changes.insert(key.clone(), value);
        self.replaced.push((key, replaced));
    }

    /// Turns one set of index entries into another, touching only those that differ.
    pub(crate) fn reindex(
        &mut self,
        old: &[Key],
        new: &[Key],
        value: &impl Stored,
    ) -> Result<(), StoreError> {
        for key in old.iter().filter(|key| !new.contains(key)) {
            self.set(key.clone(), None);
        }
        new.iter().filter(|key| !old.contains(key)).try_for_each(|key| self.put(key.clone(), value))
    }

    /// Keeps all of `change`'s writes if it succeeds, and none if it fails.
    pub(crate) fn atomically<T, E>(
        &mut self,
        change: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        self.replaced.clear();
        let result = change(self);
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

    pub(crate) fn into_changes(self) -> Overlay {
        self.changes
    }
}

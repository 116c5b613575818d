//! The changes of one group of commits, gathered before any of them reaches sled.

use serde::Serialize;
use sled::IVec;

use crate::StoreError;
use crate::keys::Key;
use crate::view::{Mask, View, encode};

pub(crate) struct Transaction<'a> {
    tree: &'a sled::Tree,
    changes: Mask,
    /// What the current commit replaced in `changes`, in case it is refused half way.
    journal: Vec<(Key, Option<Option<IVec>>)>,
}

impl<'a> Transaction<'a> {
    pub(crate) fn new(tree: &'a sled::Tree) -> Self {
        Self { tree, changes: Mask::new(), journal: Vec::new() }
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
        self.journal.push((key, replaced));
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
        self.journal.clear();
        let result: Result<T, E> = change(self);
        if result.is_err() {
            while let Some((key, replaced)) = self.journal.pop() {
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

//! The records as they stood at one moment, while writes go on.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Database;
use crate::StoreError;
use crate::keys::{self, Key};
use crate::view::{Order, Overlay, View};

/// Long reads take this many records at a time, and let the writer in between.
const RECORDS_PER_READ: usize = 256;

pub(crate) struct Snapshot<'a> {
    pub(crate) database: &'a Database,
    pub(super) frozen: Arc<PreservedValues>,
}

/// The values that have changed since. `None` if one of them could not be read in time.
pub(super) struct PreservedValues(pub(super) Mutex<Option<Overlay>>);

impl PreservedValues {
    /// Saves what `changes` are about to replace.
    pub(super) fn preserve(&self, current: View<'_>, changes: &Overlay) {
        let mut frozen = self.0.lock();
        *frozen = frozen.take().and_then(|mut old: Overlay| {
            for key in changes.keys() {
                if !old.contains_key(key) {
                    old.insert(key.clone(), current.raw(key).ok()?);
                }
            }
            Some(old)
        });
    }
}

impl Snapshot<'_> {
    pub(crate) fn read<T>(
        &self,
        read: impl FnOnce(View<'_>) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        self.database.read(|view| {
            let frozen = self.frozen.0.lock();
            read(View { tree: view.tree, overlay: frozen.as_ref().ok_or(StoreError::Closed)? })
        })
    }

    /// Those of every record that has changed since, and perhaps a few more.
    pub(super) fn changed_keys(&self) -> Result<Vec<Key>, StoreError> {
        self.read(|view| Ok(view.overlay.keys().cloned().collect()))
    }

    /// Visits, in order, every record whose key starts with `prefix`.
    pub(crate) fn for_each(
        &self,
        prefix: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut rest = keys::under(prefix);
        loop {
            let records =
                self.read(|view| view.range(rest.clone(), Order::Ascending, RECORDS_PER_READ))?;
            records.iter().try_for_each(|(key, value)| visit(key, value))?;
            let Some((last, _)) = records.last() else { return Ok(()) };
            rest.start = [last, &[0][..]].concat();
        }
    }
}

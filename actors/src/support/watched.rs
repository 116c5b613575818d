//! A value that tasks can wait on.

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Unlike tokio's `watch`, it wakes its waiters in a fixed order, so a simulation can be replayed.
#[derive(Default)]
pub(crate) struct Watched<T> {
    value: Mutex<T>,
    changed: Notify,
}

impl<T> Watched<T> {
    pub(crate) fn read<U>(&self, read: impl FnOnce(&T) -> U) -> U {
        read(&self.value.lock())
    }

    pub(crate) fn update<U>(&self, change: impl FnOnce(&mut T) -> U) -> U {
        let result = change(&mut self.value.lock());
        self.changed.notify_waiters();
        result
    }

    /// Waits until `find` gives something.
    pub(crate) async fn until<U>(&self, find: impl Fn(&T) -> Option<U>) -> U {
        loop {
            // Made before the look, so that a change in between still wakes it.
            let changed = self.changed.notified();
            if let Some(found) = self.read(&find) {
                return found;
            }
            changed.await;
        }
    }
}

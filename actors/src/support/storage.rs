//! The actors' way to the disk. It offers nothing that blocks their thread.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use cordon_store::{Store, StoreError};
use tokio::sync::{Semaphore, oneshot};

use crate::Disk;

/// While the database is being mended reads wait, and must not take every thread meanwhile.
const MAX_READS: usize = 16;
const UNREADABLE_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Storage {
    store: Arc<Store>,
    disk: Arc<dyn Disk>,
    reads: Arc<Semaphore>,
}

impl Storage {
    pub(crate) fn new(store: Arc<Store>, disk: Arc<dyn Disk>) -> Self {
        Self { store, disk, reads: Arc::new(Semaphore::new(MAX_READS)) }
    }

    /// Runs blocking work off this thread, whether or not the result is awaited. Its panic is the
    /// caller's.
    pub(crate) fn offload<T: Send + 'static, W: FnOnce(&Store) -> T + Send + 'static>(
        &self,
        work: W,
    ) -> impl Future<Output = T> + use<T, W> {
        let ((reply, answer), store) = (oneshot::channel(), self.store.clone());
        self.disk.offload(Box::new(move || {
            let _ = reply.send(panic::catch_unwind(AssertUnwindSafe(|| work(&store))));
        }));
        async {
            match answer.await {
                Ok(outcome) => outcome.unwrap_or_else(|panic| panic::resume_unwind(panic)),
                // The runtime is shutting down, and takes this task with it.
                Err(_) => std::future::pending().await,
            }
        }
    }

    pub(crate) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Store) -> T + Send + 'static,
    ) -> T {
        let _turn = self.reads.acquire().await;
        self.offload(read).await
    }

    /// For a record that the caller cannot go on without.
    pub(crate) async fn read_with_retries<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Store) -> Result<T, StoreError> + Clone + Send + 'static,
    ) -> T {
        loop {
            match self.read(read.clone()).await {
                Ok(value) => return value,
                Err(error) => tracing::error!(%error, "cannot read the store"),
            }
            tokio::time::sleep(UNREADABLE_PAUSE).await;
        }
    }
}

//! Calling a real engine from the actors' thread, which must never block.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use cordon_domain::{AccountId, Brief, EngineResult, Location};
use cordon_engines::{
    Availability, CacheRule, Caller, Engine, EngineError, EngineStatus, FileType, Input,
};
use cordon_memory::Reservation;
use cordon_store::Content;
use futures_util::future::LocalBoxFuture;
use tokio::sync::Semaphore;

use crate::Scanner;

/// Files whose type is being told at once. A restart may bring thousands.
const MAX_TYPE_CHECKS: usize = 16;

/// Runs an engine on the blocking thread pool.
pub struct BlockingScanner {
    engine: Arc<dyn Engine>,
    type_checks: Arc<Semaphore>,
}

impl BlockingScanner {
    pub fn new(engine: Arc<dyn Engine>) -> Self {
        Self { engine, type_checks: Arc::new(Semaphore::new(MAX_TYPE_CHECKS)) }
    }

    fn run<T: Send + 'static>(
        &self,
        account: AccountId,
        content: Arc<Content>,
        memory: Reservation,
        work: impl FnOnce(&dyn Engine, Input<'_>, Caller<'_>) -> Result<T, EngineError> + Send + 'static,
    ) -> LocalBoxFuture<'static, Result<T, EngineError>> {
        let (engine, guard) = (Arc::clone(&self.engine), CancelOnDrop::default());
        let cancel: Arc<AtomicBool> = Arc::clone(&guard.0);
        // The reservation lasts as long as the thread, which may outlast a cancelled scan.
        let scanning = tokio::task::spawn_blocking(move || {
            let caller = Caller { account: account.0, memory: &memory, cancel: &cancel };
            work(&*engine, whole_file(&content)?, caller)
        });
        Box::pin(async move {
            let _guard: CancelOnDrop = guard;
            match scanning.await.map_err(|error| error.try_into_panic()) {
                Ok(result) => result,
                // The engine's panic is its worker's, so that the supervisor sees it.
                Err(Ok(panic)) => std::panic::resume_unwind(panic),
                Err(Err(_)) => Err(EngineError::Cancelled),
            }
        })
    }
}

/// Tells the engine's thread to stop, however the wait for it ends.
#[derive(Default)]
struct CancelOnDrop(Arc<AtomicBool>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Scanner for BlockingScanner {
    fn availability(&self) -> Availability {
        self.engine.availability()
    }

    fn status(&self) -> EngineStatus {
        self.engine.status()
    }

    fn cache_rule(&self) -> Option<CacheRule> {
        self.engine.cache_rule()
    }

    fn is_needed_for(&self, file_type: FileType) -> bool {
        self.engine.is_needed_for(file_type)
    }

    fn answer_from_type(
        &self,
        content: Weak<Content>,
    ) -> LocalBoxFuture<'static, Option<EngineResult>> {
        let (engine, type_checks) = (Arc::clone(&self.engine), Arc::clone(&self.type_checks));
        Box::pin(async move {
            let _turn = type_checks.acquire().await;
            let answer = move || engine.answer_from_type(whole_file(&*content.upgrade()?).ok()?);
            tokio::task::spawn_blocking(answer).await.ok()?
        })
    }

    fn scan(
        &self,
        account: AccountId,
        content: Arc<Content>,
        brief: Brief,
        memory: Reservation,
    ) -> LocalBoxFuture<'static, Result<EngineResult, EngineError>> {
        self.run(account, content, memory, move |engine, input, caller| {
            engine.scan(input, &brief, caller)
        })
    }

    fn preview(
        &self,
        account: AccountId,
        content: Arc<Content>,
        at: Location,
        memory: Reservation,
    ) -> LocalBoxFuture<'static, Result<Option<Vec<u8>>, EngineError>> {
        self.run(account, content, memory, move |engine, input, caller| {
            engine.preview(input, &at, caller)
        })
    }
}

/// A file that was cut short would otherwise be scanned as if it were whole.
fn whole_file(content: &Content) -> Result<Input<'_>, EngineError> {
    let lost = || EngineError::InputLost("the spool file is missing or cut short".to_owned());
    content.is_intact().then(|| Input::File(content.path())).ok_or_else(lost)
}

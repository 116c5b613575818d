//! Calling a real engine or sanitizer from the actors' thread, which must never block.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use cordon_domain::{AccountId, CheckOptions, EngineResult, Location, SanitizeStep};
use cordon_engines::{
    Availability, CacheRule, Caller, CheckRunner, Decoders, EngineError, EngineStatus,
    SanitizeOutcome, Source,
};
use cordon_memory::Reservation;
use cordon_store::Content;
use futures_util::future::LocalBoxFuture;
use tokio::sync::Semaphore;

use crate::{Sanitizer, Scanner};

/// Files whose type is being told at once. A restart may bring thousands.
const MAX_TYPE_CHECKS: usize = 16;

/// Runs an engine on the blocking thread pool.
pub struct BlockingScanner {
    runner: Arc<CheckRunner>,
    type_checks: Arc<Semaphore>,
}

impl BlockingScanner {
    pub fn new(runner: CheckRunner) -> Self {
        Self { runner: Arc::new(runner), type_checks: Arc::new(Semaphore::new(MAX_TYPE_CHECKS)) }
    }
}

/// Runs `work` on the blocking thread pool.
fn run<S: Send + Sync + 'static, T: Send + 'static>(
    service: &Arc<S>,
    account: AccountId,
    content: Arc<Content>,
    memory: Reservation,
    work: impl FnOnce(&S, Source<'_>, Caller<'_>) -> Result<T, EngineError> + Send + 'static,
) -> LocalBoxFuture<'static, Result<T, EngineError>> {
    let (service, guard) = (service.clone(), CancelOnDrop::default());
    let cancel = guard.0.clone();
    // The reservation lasts as long as the thread, which may outlast a cancelled scan.
    let scanning = tokio::task::spawn_blocking(move || {
        let caller = Caller { account: account.0, memory: &memory, cancel: &cancel };
        work(&service, whole_file(&content)?, caller)
    });
    Box::pin(async move {
        let _guard = guard;
        match scanning.await.map_err(|error| error.try_into_panic()) {
            Ok(result) => result,
            // The engine's panic is its worker's, so that the supervisor sees it.
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            Err(Err(_)) => Err(EngineError::Cancelled),
        }
    })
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
        self.runner.engine.availability()
    }

    fn status(&self) -> EngineStatus {
        self.runner.engine.status()
    }

    fn cache_rule(&self) -> Option<CacheRule> {
        self.runner.engine.cache_rule()
    }

    /// An archive or a document may turn out to hold no picture.
    fn is_needed_for(&self, media_type: &str) -> bool {
        let is_picture = media_type.starts_with("image/") || media_type.starts_with("video/");
        is_picture || self.runner.engine.picture_shape().is_none()
    }

    fn scan_if_trivial(
        &self,
        content: Weak<Content>,
        options: CheckOptions,
    ) -> LocalBoxFuture<'static, Option<EngineResult>> {
        let (runner, type_checks) = (self.runner.clone(), self.type_checks.clone());
        Box::pin(async move {
            runner.engine.picture_shape()?;
            let _turn = type_checks.acquire().await;
            let answer =
                move || runner.run_if_plain(whole_file(&*content.upgrade()?).ok()?, &options);
            tokio::task::spawn_blocking(answer).await.ok()?
        })
    }

    fn scan(
        &self,
        account: AccountId,
        content: Arc<Content>,
        options: CheckOptions,
        memory: Reservation,
    ) -> LocalBoxFuture<'static, Result<EngineResult, EngineError>> {
        run(&self.runner, account, content, memory, move |runner, file, caller| {
            runner.run(file, &options, caller)
        })
    }

    fn preview(
        &self,
        account: AccountId,
        content: Arc<Content>,
        at: Location,
        memory: Reservation,
    ) -> LocalBoxFuture<'static, Result<Option<Vec<u8>>, EngineError>> {
        run(&self.runner, account, content, memory, move |runner, file, caller| {
            runner.preview(file, &at, caller)
        })
    }
}

/// Makes sanitized copies in the decoders, from the blocking thread pool.
pub struct BlockingSanitizer(pub Arc<Decoders>);

impl Sanitizer for BlockingSanitizer {
    fn sanitize(
        &self,
        account: AccountId,
        content: Arc<Content>,
        step: SanitizeStep,
        memory: Reservation,
    ) -> LocalBoxFuture<'static, Result<SanitizeOutcome, EngineError>> {
        run(&self.0, account, content, memory, move |decoders, file, caller| {
            Ok(decoders.sanitize(file, step, caller)?)
        })
    }
}

/// A file that was cut short would otherwise be scanned as if it were whole.
fn whole_file(content: &Content) -> Result<Source<'_>, EngineError> {
    let lost = || EngineError::InputLost("the spool file is missing or cut short".to_owned());
    content.is_intact().then(|| Source::File(content.path())).ok_or_else(lost)
}

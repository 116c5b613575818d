//! Calling a real engine from the actors' thread, which must never block.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use cordon_domain::EngineResult;
use cordon_engines::{Availability, CacheRule, Engine, EngineError, EngineStatus, Input, Underway};
use cordon_store::Content;
use futures_util::future::LocalBoxFuture;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::Scanner;

/// After this a thread takes over, which also notices a cancelled scan and a hung engine.
const MAX_WAIT_WITHOUT_THREAD: Duration = Duration::from_millis(50);

/// Runs an engine on the blocking thread pool, unless it can answer without blocking.
pub struct BlockingScanner(pub Arc<dyn Engine>);

impl Scanner for BlockingScanner {
    fn availability(&self) -> Availability {
        self.0.availability()
    }

    fn status(&self) -> EngineStatus {
        self.0.status()
    }

    fn cache_rule(&self) -> Option<CacheRule> {
        self.0.cache_rule()
    }

    fn scan(
        &self,
        content: Arc<Content>,
        cancel: Arc<AtomicBool>,
    ) -> LocalBoxFuture<'static, Result<EngineResult, EngineError>> {
        let engine: Arc<dyn Engine> = Arc::clone(&self.0);
        Box::pin(async move {
            let begun = content.in_memory().and_then(|file| Some((engine.begin(&file)?, file)));
            let Some((underway, file)) = begun else {
                return on_thread(move || scan_content(&*engine, &content, &cancel)).await;
            };
            await_answer(&*underway).await;
            match underway.try_finish() {
                Ok(result) => Ok(result),
                Err(rest) => on_thread(move || rest.finish(Input::Bytes(&file), &cancel)).await,
            }
        })
    }
}

/// It may return early. The thread that then takes over reports any fault.
async fn await_answer(underway: &dyn Underway) {
    // SAFETY: the borrow keeps the descriptor open for as long as it is registered.
    let socket = unsafe { AsyncFd::register_with_interest(underway.as_fd(), Interest::READABLE) };
    if let Ok(socket) = socket {
        let _ = tokio::time::timeout(MAX_WAIT_WITHOUT_THREAD, socket.readable()).await;
    }
}

fn scan_content(
    engine: &dyn Engine,
    content: &Content,
    cancel: &AtomicBool,
) -> Result<EngineResult, EngineError> {
    match content.in_memory() {
        Some(bytes) => engine.scan(Input::Bytes(&bytes), cancel),
        // A file that was cut short would otherwise be scanned as if it were whole.
        None if content.is_intact() => engine.scan(Input::File(content.path()), cancel),
        None => Err(EngineError::InputLost("the spool file is missing or cut short".to_owned())),
    }
}

async fn on_thread(
    scan: impl FnOnce() -> Result<EngineResult, EngineError> + Send + 'static,
) -> Result<EngineResult, EngineError> {
    match tokio::task::spawn_blocking(scan).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        // The engine's panic is its worker's, so that the supervisor sees it.
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_)) => Err(EngineError::Cancelled),
    }
}

//! What the engines are started with.

use std::path::PathBuf;
use std::sync::Arc;

use cordon_media::{Decoders, Sandbox, WalkLimits};
use cordon_memory::MemoryBudget;

use crate::HttpProxy;

#[derive(Clone)]
pub struct EngineContext {
    pub data_dir: PathBuf,
    pub decoders: Arc<Decoders>,
    pub memory: Arc<MemoryBudget>,
    pub max_upload_bytes: u64,
    /// For the signatures and the model.
    pub proxy: Option<HttpProxy>,
}

impl EngineContext {
    /// The limits that shape a result. Memory and the sandbox only decide whether there is one.
    pub(crate) fn reading_limits(&self) -> String {
        format!(
            "{:?}",
            WalkLimits {
                memory_bytes: 0,
                sandbox: Sandbox::Auto,
                ..self.decoders.limits().clone()
            }
        )
    }
}

/// A fault that waiting cannot mend. Anything else shows in the engine's status instead.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The message names the key.
    #[error("{0}")]
    Setting(String),
    #[error("could not start a thread: {0}")]
    Thread(#[from] std::io::Error),
}

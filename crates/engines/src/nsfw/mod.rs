//! The NSFW engine: an ONNX classifier over the pictures that the decoders find.

mod check;
mod download;
mod inference;
mod loader;
mod manifest;
mod model;
mod rewrite;
mod scores;
mod settings;

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use cordon_domain::{CheckOptions, Fingerprint};
use cordon_media::{Caller, PictureShape};
use parking_lot::RwLock;

use self::check::NsfwCheck;
use self::inference::Inference;
use self::loader::{LoaderState, ModelSource, State};
use self::manifest::Manifest;
pub use self::settings::NsfwSettings;
use crate::background::{self, Signal};
use crate::fingerprint::fingerprint;
use crate::{
    Availability, CacheRule, Check, Diagnosis, Engine, EngineContext, EngineError, EngineStatus,
    StartError,
};

pub struct NsfwEngine {
    shared: Arc<LoaderState>,
    manifest: Manifest,
    version: String,
    /// The manifest pins the model's checksum, so this is known before the model is.
    fingerprint: Fingerprint,
}

impl NsfwEngine {
    /// Returns at once. Files without pictures can be scanned before the model is there.
    pub fn start(
        settings: &NsfwSettings,
        context: &EngineContext,
    ) -> Result<Arc<Self>, StartError> {
        let source = ModelSource::new(settings, &context.data_dir).map_err(StartError::Setting)?;
        let manifest = &source.manifest;
        let rules = format!(
            "{:?} {:?} {:?} {}",
            manifest.input,
            manifest.output,
            manifest.categories,
            context.reading_limits()
        );
        let state = RwLock::new(State::Starting("the model is loading"));
        let shared = Arc::new(LoaderState { state, signal: Signal::default() });
        let engine = Self {
            shared: shared.clone(),
            manifest: manifest.clone(),
            version: manifest.version(),
            fingerprint: fingerprint(&[&manifest.sha256, &rules]),
        };
        // Never joined: neither tract nor a stalled download can be interrupted.
        let proxy = context.proxy.clone();
        background::spawn("model-loader", move || loader::run(&source, proxy.as_ref(), &shared))?;
        Ok(Arc::new(engine))
    }

    /// Needs no running server, and changes nothing.
    pub fn diagnose(settings: &NsfwSettings, data_dir: &Path) -> Vec<Diagnosis> {
        let subject = "NSFW model";
        vec![match ModelSource::new(settings, data_dir) {
            Err(problem) => Diagnosis::fault("NSFW settings", problem, "correct that setting"),
            Ok(source) if source.url.is_some() && !source.path.exists() => {
                let fix = format!("start the server, which downloads it, or {}", source.remedy());
                Diagnosis::warning(subject, "it has not been downloaded yet", fix)
            }
            Ok(source) => match source.load() {
                Ok(model) => {
                    let kernels = if model.is_rewritten { "Cordon's" } else { "tract's" };
                    let (version, path) = (source.manifest.version(), source.path.display());
                    Diagnosis::ok(subject, format!("{version} at {path}, on {kernels} kernels"))
                }
                Err(problem) => Diagnosis::fault(subject, problem, source.remedy()),
            },
        }]
    }

    fn inference(&self) -> Result<Arc<Inference>, EngineError> {
        match &*self.shared.state.read() {
            State::Ready(inference) => Ok(inference.clone()),
            _ => Err(EngineError::Unavailable("the NSFW model is not loaded".into())),
        }
    }
}

impl Engine for NsfwEngine {
    fn availability(&self) -> Availability {
        self.shared.state.read().availability()
    }

    fn status(&self) -> EngineStatus {
        let state = self.shared.state.read();
        EngineStatus {
            signature_folder: None,
            rejected_files: 0,
            availability: state.availability(),
            reason: match &*state {
                State::Ready(_) => None,
                State::Starting(reason) => Some((*reason).into()),
                State::Down { reason, .. } => Some(reason.clone()),
            },
            version: Some(self.version.clone()),
            signatures_built_at: None,
            warning: None,
        }
    }

    fn cache_rule(&self) -> Option<CacheRule> {
        Some(CacheRule { fingerprint: self.fingerprint, max_age: None })
    }

    fn picture_shape(&self) -> Option<PictureShape> {
        Some(self.manifest.input.shape())
    }

    /// It starts without the model too, since the file may turn out to hold no picture.
    fn start_check<'a>(
        &'a self,
        options: &CheckOptions,
        caller: Caller<'a>,
    ) -> Result<Box<dyn Check + 'a>, EngineError> {
        let (scores, pending) = Default::default();
        Ok(Box::new(NsfwCheck {
            engine: self,
            caller,
            tile_threshold: options.tile_threshold,
            scores,
            pending,
        }))
    }

    fn shut_down(&self) {
        self.shared.signal.stop();
        let stopped =
            State::Down { since: Instant::now(), reason: "the engine has been shut down".into() };
        if let State::Ready(inference) = std::mem::replace(&mut *self.shared.state.write(), stopped)
        {
            inference.stop();
        }
    }
}

impl Drop for NsfwEngine {
    fn drop(&mut self) {
        self.shut_down();
    }
}

//! The NSFW engine: an ONNX classifier over the pictures that the decoders find.

mod download;
mod inference;
mod loader;
mod manifest;
mod model;
mod rewrite;
mod settings;

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use cordon_domain::{EngineResult, Evidence, Fingerprint, Gap, LabelScore, Location, Pictures};
use cordon_media::{Decoders, FileType, Picture};
use cordon_memory::Reservation;
use parking_lot::RwLock;

use self::inference::{Inference, Ticket};
use self::loader::{ModelSource, Shared, State};
use self::manifest::Manifest;
pub use self::settings::NsfwSettings;
use crate::background::{self, Signal};
use crate::fingerprint::fingerprint;
use crate::{
    Availability, CacheRule, Check, Engine, EngineContext, EngineError, EngineStatus, Input,
    StartError, decoding,
};

pub struct NsfwEngine {
    shared: Arc<Shared>,
    decoders: Arc<Decoders>,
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
        let shared = Arc::new(Shared { state, signal: Signal::default() });
        let engine = Self {
            shared: shared.clone(),
            decoders: context.decoders.clone(),
            manifest: manifest.clone(),
            version: manifest.version(),
            fingerprint: fingerprint(&[&manifest.sha256, &rules]),
        };
        // Never joined: neither tract nor a stalled download can be interrupted.
        background::spawn("model-loader", move || loader::run(&source, &shared))?;
        Ok(Arc::new(engine))
    }

    /// Needs no running server, and changes nothing.
    pub fn diagnose(settings: &NsfwSettings, data_dir: &Path) -> Vec<Check> {
        let subject = "NSFW model";
        vec![match ModelSource::new(settings, data_dir) {
            Err(problem) => Check::fault("NSFW settings", problem, "correct that setting"),
            Ok(source) if source.url.is_some() && !source.path.exists() => {
                let fix = format!("start the server, which downloads it, or {}", source.remedy());
                Check::warning(subject, "it has not been downloaded yet", fix)
            }
            Ok(source) => match source.load() {
                Ok(model) => {
                    let kernels = if model.is_rewritten { "Cordon's" } else { "tract's" };
                    let (version, path) = (source.manifest.version(), source.path.display());
                    Check::ok(subject, format!("{version} at {path}, on {kernels} kernels"))
                }
                Err(problem) => Check::fault(subject, problem, source.remedy()),
            },
        }]
    }

    fn inference(&self) -> Result<Arc<Inference>, EngineError> {
        match &*self.shared.state.read() {
            State::Ready(inference) => Ok(inference.clone()),
            _ => Err(EngineError::Unavailable("the NSFW model is not loaded".into())),
        }
    }

    /// The scores of the labels that stand for a category.
    fn unsafe_labels(&self, scores: &[f32]) -> Vec<LabelScore> {
        let of = |(label, score): (&String, &f32)| {
            let categories = self.manifest.categories.get(label)?.clone();
            Some(LabelScore { label: label.clone(), categories, score: *score })
        };
        self.manifest.output.labels.iter().zip(scores).filter_map(of).collect()
    }

    fn result(&self, pictures: Pictures, gaps: Vec<Gap>) -> EngineResult {
        let (version, fingerprint) = (self.version.clone(), Some(self.fingerprint));
        EngineResult { evidence: Evidence::Nsfw(pictures), gaps, version, fingerprint }
    }

    fn classify_pictures(
        &self,
        input: Input<'_>,
        memory: &Reservation,
        cancel: &AtomicBool,
    ) -> Result<EngineResult, EngineError> {
        let mut pictures = Pictures { searched: true, ..Pictures::default() };
        let mut pending: VecDeque<(Ticket, Location)> = VecDeque::new();
        let mut hand_in = |picture: Picture| {
            let inference = self.inference()?;
            if pending.len() >= inference.tickets_per_scan()
                && let Some((ticket, location)) = pending.pop_front()
            {
                pictures.add(location, self.unsafe_labels(&ticket.wait(cancel)?));
            }
            pending.push_back((inference.submit(picture.rgb), decoding::location(picture.place)));
            Ok(())
        };
        let mut outcome: Result<(), EngineError> = Ok(());
        let reading = self.decoders.pictures(
            decoding::source(input),
            &self.manifest.input.shape(),
            memory,
            cancel,
            &mut |picture| {
                outcome = hand_in(picture);
                if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            },
        );
        outcome?;
        let reading = reading.map_err(decoding::error)?;
        for (ticket, location) in pending {
            pictures.add(location, self.unsafe_labels(&ticket.wait(cancel)?));
        }
        (pictures.skipped, pictures.sampled) = (reading.skipped, reading.sampled);
        Ok(self.result(pictures, reading.gaps.into_iter().map(decoding::gap).collect()))
    }
}

impl Engine for NsfwEngine {
    fn availability(&self) -> Availability {
        self.shared.state.read().availability()
    }

    fn status(&self) -> EngineStatus {
        let state = self.shared.state.read();
        EngineStatus {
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

    fn scan(
        &self,
        input: Input<'_>,
        memory: &Reservation,
        cancel: &AtomicBool,
    ) -> Result<EngineResult, EngineError> {
        if cancel.load(Ordering::Relaxed) {
            return Err(EngineError::Cancelled);
        }
        self.answer_from_type(input)
            .map_or_else(|| self.classify_pictures(input, memory, cancel), Ok)
    }

    fn answer_from_type(&self, input: Input<'_>) -> Option<EngineResult> {
        let has_none: bool = !decoding::file_type(input).ok()?.may_hold_pictures();
        has_none.then(|| self.result(Pictures::default(), Vec::new()))
    }

    /// An archive or a document may turn out to hold no picture.
    fn is_needed_for(&self, file_type: FileType) -> bool {
        file_type.is_picture_or_video()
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

//! The NSFW engine: an ONNX classifier over the pictures that the decoders find.

mod download;
mod inference;
mod loader;
mod manifest;
mod model;
mod rewrite;
mod settings;
mod tally;

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use cordon_domain::{
    Brief, Contents, EngineResult, Evidence, Fingerprint, LabelScore, Location, Pictures,
};
use cordon_media::{Caller, Decoders, FileType, Picture, Reading, Search};
use parking_lot::RwLock;

use self::inference::{Inference, Ticket};
use self::loader::{ModelSource, Shared, State};
use self::manifest::Manifest;
pub use self::settings::NsfwSettings;
use self::tally::Tally;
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
        let proxy = context.proxy.clone();
        background::spawn("model-loader", move || loader::run(&source, proxy.as_ref(), &shared))?;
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

    fn result(&self, pictures: Pictures, mut contents: Contents, reading: Reading) -> EngineResult {
        decoding::add_contents(&mut contents, &reading);
        let (version, fingerprint) = (self.version.clone(), Some(self.fingerprint));
        let Reading { gaps, unlisted_gaps, skipped, sampled, .. } = reading;
        let evidence = Evidence::Nsfw(Pictures { skipped, sampled, ..pictures });
        EngineResult {
            evidence,
            contents,
            gaps: gaps.into_iter().map(decoding::gap).collect(),
            unlisted_gaps,
            version,
            fingerprint,
        }
    }

    fn settled_by(&self, file_type: FileType) -> Option<EngineResult> {
        let is_inert: bool = !file_type.may_hold_pictures() && !file_type.may_be_active();
        is_inert.then(|| self.result(Pictures::default(), Contents::default(), Reading::default()))
    }

    fn classify_pictures(
        &self,
        input: Input<'_>,
        file_type: FileType,
        Brief { inquiry, blocked }: &Brief,
        caller: Caller<'_>,
    ) -> Result<EngineResult, EngineError> {
        let (mut tally, mut contents) = (Tally::default(), Contents::default());
        let mut pending: VecDeque<Ticket> = VecDeque::new();
        let mut hand_in = |Picture { rgb, copy_of, sighting }: Picture| {
            if copy_of.is_none() {
                let inference = self.inference()?;
                if pending.len() >= inference.tickets_per_scan()
                    && let Some(ticket) = pending.pop_front()
                {
                    tally.score(self.unsafe_labels(&ticket.wait(caller.cancel)?));
                }
                pending.push_back(inference.submit(caller.account, rgb));
            }
            // While the classifier has the picture.
            decoding::add_if_blocked(&mut contents, &sighting, blocked);
            tally.note(sighting, copy_of);
            Ok(())
        };
        let mut outcome: Result<(), EngineError> = Ok(());
        let reading = self.decoders.pictures(
            decoding::source(input),
            Search {
                tiles: inquiry.tile_threshold.is_some(),
                hashes: !blocked.is_empty(),
                ..(&self.manifest.input.shape()).into()
            },
            caller,
            &mut |picture| {
                outcome = hand_in(picture);
                if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            },
        );
        outcome?;
        let reading = reading.map_err(decoding::error)?;
        for ticket in pending {
            tally.score(self.unsafe_labels(&ticket.wait(caller.cancel)?));
        }
        let pictures = Pictures {
            pdq: tally.only_hash().filter(|_| file_type.mime().starts_with("image/")),
            searched: file_type.may_hold_pictures(),
            ..tally.finish(inquiry.tile_threshold)
        };
        Ok(self.result(pictures, contents, reading))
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
        brief: &Brief,
        caller: Caller<'_>,
    ) -> Result<EngineResult, EngineError> {
        if caller.cancel.load(Ordering::Relaxed) {
            return Err(EngineError::Cancelled);
        }
        let file_type: FileType = decoding::file_type(input)?;
        let classify = || self.classify_pictures(input, file_type, brief, caller);
        self.settled_by(file_type).map_or_else(classify, Ok)
    }

    fn preview(
        &self,
        input: Input<'_>,
        at: &Location,
        caller: Caller<'_>,
    ) -> Result<Option<Vec<u8>>, EngineError> {
        let wanted = (&decoding::place(at), at.ordinal);
        self.decoders.preview(decoding::source(input), wanted, caller).map_err(decoding::error)
    }

    fn answer_from_type(&self, input: Input<'_>) -> Option<EngineResult> {
        self.settled_by(decoding::file_type(input).ok()?)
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

//! Gets the model from its folder or its URL, for as long as that takes.

use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::RwLock;

use super::download::{download, host_of};
use super::inference::Inference;
use super::manifest::Manifest;
use super::model::Model;
use super::settings::NsfwSettings;
use crate::Availability;
use crate::background::{Signal, backoff};
use crate::fingerprint::sha256_hex;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(900);

pub(super) enum State {
    Starting(&'static str),
    Ready(Arc<Inference>),
    Down { since: Instant, reason: String },
}

impl State {
    pub fn availability(&self) -> Availability {
        match self {
            Self::Starting(_) => Availability::Starting,
            Self::Ready(_) => Availability::Ready,
            Self::Down { since, .. } => Availability::Down(since.elapsed()),
        }
    }
}

pub(super) struct LoaderState {
    pub state: RwLock<State>,
    pub signal: Signal,
}

impl LoaderState {
    /// Changes nothing once the engine has been shut down.
    fn publish(&self, next: State) {
        let mut state = self.state.write();
        match next {
            State::Ready(inference) if self.signal.is_stopped() => inference.stop(),
            _ if self.signal.is_stopped() => {}
            next => *state = next,
        }
    }
}

/// Where a model is, or can be had.
pub(super) struct ModelSource {
    pub manifest: Manifest,
    pub path: PathBuf,
    /// `None` if it is not to be downloaded.
    pub url: Option<String>,
    fast_kernels: bool,
}

impl ModelSource {
    pub fn new(settings: &NsfwSettings, data_dir: &Path) -> Result<Self, String> {
        settings.validate()?;
        let manifest = Manifest::load(settings.manifest.as_deref())?;
        let path = settings.model_dir(data_dir).join(&manifest.file);
        let url = settings.model_url.clone().or(manifest.url.clone()).filter(|_| settings.download);
        Ok(Self {
            path: std::path::absolute(&path).unwrap_or(path),
            url,
            manifest,
            fast_kernels: settings.fast_kernels,
        })
    }

    pub fn remedy(&self) -> String {
        let is_public =
            |url: &&str| url.starts_with("https://huggingface.co/") && !url.contains('?');
        let from = self.manifest.url.as_deref().filter(is_public).map(|url| format!(" from {url}"));
        format!("put the model{} at {}", from.unwrap_or_default(), self.path.display())
    }

    pub fn load(&self) -> Result<Model, String> {
        let (shown, manifest) = (self.path.display(), &self.manifest);
        let onnx =
            std::fs::read(&self.path).map_err(|error| format!("cannot read {shown}: {error}"))?;
        let found = sha256_hex(&onnx);
        if found != manifest.sha256 {
            return Err(format!("{shown} has the SHA-256 {found}, not {}", manifest.sha256));
        }
        match catch_unwind(AssertUnwindSafe(|| Model::load(&onnx, manifest, self.fast_kernels))) {
            Ok(loaded) => loaded
                .map_err(|error| format!("{shown} does not work as its manifest says: {error:#}")),
            Err(_) => Err(format!("tract crashed while loading {shown}")),
        }
    }
}

pub(super) fn run(source: &ModelSource, proxy: Option<&crate::HttpProxy>, shared: &LoaderState) {
    let (mut down_since, mut refused_file) = (None, None);
    let (mut failed_downloads, mut next_download) = (0, Instant::now());
    let mut last_problem = String::new();
    loop {
        let file = source
            .path
            .metadata()
            .ok()
            .map(|file| (file.len(), file.ino(), file.ctime(), file.ctime_nsec()));
        let problem = match (file, &source.url) {
            (Some(_), _) if file == refused_file => None,
            (Some(_), _) => {
                shared.publish(State::Starting("the model is loading"));
                let started = source.load().and_then(|model| {
                    let classify =
                        move |rgb: &[u8]| model.classify(rgb).map_err(|error| format!("{error:#}"));
                    Inference::start(classify).map_err(|error| error.to_string())
                });
                match started {
                    Ok(inference) => {
                        tracing::info!(
                            version = source.manifest.version(),
                            "the classifier is ready"
                        );
                        return shared.publish(State::Ready(inference));
                    }
                    Err(problem) => {
                        refused_file = file;
                        Some(problem)
                    }
                }
            }
            (None, Some(_)) if Instant::now() < next_download => None,
            (None, Some(url)) => {
                let host = host_of(url).unwrap_or_default();
                if down_since.is_none() {
                    tracing::info!(host, "downloading the NSFW model");
                    shared.publish(State::Starting("the model is being downloaded"));
                }
                let Err(error) =
                    download(url, &source.manifest.sha256, &source.path, proxy, &shared.signal)
                else {
                    continue;
                };
                failed_downloads += 1;
                next_download =
                    Instant::now() + backoff(failed_downloads, FIRST_RETRY, LONGEST_RETRY);
                Some(format!("the model could not be downloaded from {host} ({error})"))
            }
            (None, None) => Some("the model is missing".into()),
        };
        if let Some(problem) = problem {
            let reason = format!("{problem}; {}", source.remedy());
            if std::mem::replace(&mut last_problem, problem) != last_problem
                && !shared.signal.is_stopped()
            {
                tracing::error!("{reason}");
            }
            shared.publish(State::Down {
                since: *down_since.get_or_insert_with(Instant::now),
                reason,
            });
        }
        if !shared.signal.pause(POLL_INTERVAL) {
            return;
        }
    }
}

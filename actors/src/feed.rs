//! One actor for each feed, which keeps a folder of signatures up to date. The engines notice the
//! change by themselves.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use actix::{Actor, AsyncContext, Context, WrapFuture};
use cordon_domain::{Hash, Secret, Timestamp};
use cordon_engines::{EngineContext, VirusSettings, install_feed};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use url::Url;

use crate::support::status::ActorStatus;
use crate::{Cordon, HttpsTransferClient, TransferError};

const MAX_FEED_BYTES: u64 = 256 << 20;
/// A feed that has failed is tried again after this, unless its interval is shorter.
const RETRY_PAUSE: Duration = Duration::from_secs(900);

#[derive(Clone)]
pub struct FeedSettings {
    pub name: String,
    pub url: Secret,
    pub headers: Vec<(String, Secret)>,
    pub interval: Duration,
}

/// The feeds, and what they all need.
pub struct Feeds {
    pub list: Vec<FeedSettings>,
    pub client: HttpsTransferClient,
    pub virus: VirusSettings,
    pub context: EngineContext,
}

/// It is kept in a hidden file beside the feed's folder, where `doctor` reads it too.
#[derive(Default, Serialize, Deserialize)]
pub struct FeedState {
    /// When the folder was last found or made to be up to date.
    pub succeeded_at: Option<Timestamp>,
    /// Why the last try failed, if it did.
    pub error: Option<String>,
    /// Of the URL and the headers, to which `validators` belong.
    source: Option<Hash>,
    validators: Vec<(String, String)>,
}

impl FeedState {
    /// That of a feed which has never run, if there is none.
    pub fn read(database_dir: &Path, name: &str) -> Self {
        let bytes = fs::read(state_file(&feeds_folder(database_dir), name)).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }
}

fn feeds_folder(database_dir: &Path) -> PathBuf {
    database_dir.join("feeds")
}

fn state_file(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!(".{name}.json"))
}

impl Feeds {
    /// Also deletes what feeds that are no longer set up have left, and unfinished downloads.
    pub(crate) fn into_actors(
        self,
        cordon: &Cordon,
        status_of: impl Fn(&FeedSettings) -> Arc<ActorStatus>,
    ) -> Vec<FeedActor> {
        let (database_dir, feeds) =
            (self.virus.database_dir(&self.context.data_dir), Arc::new(self));
        let folder = feeds_folder(&database_dir);
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            let own_name = entry.file_name().to_string_lossy().into_owned();
            match own_name.strip_prefix('.').and_then(|rest| rest.strip_suffix(".json")) {
                Some(name)
                    if feeds.list.iter().all(|feed| feed.name != name)
                        && cordon_domain::Policy::is_name(name) =>
                {
                    _ = fs::remove_dir_all(folder.join(name));
                    _ = fs::remove_file(entry.path());
                }
                None if own_name.starts_with(".tmp") => {
                    _ = fs::remove_dir_all(entry.path()).or_else(|_| fs::remove_file(entry.path()))
                }
                _ => {}
            }
        }
        let actor = |feed: &FeedSettings| FeedActor {
            status: status_of(feed),
            feed: feed.clone(),
            feeds: feeds.clone(),
            database_dir: database_dir.clone(),
            cordon: cordon.clone(),
        };
        feeds.list.iter().map(actor).collect()
    }
}

#[derive(Clone)]
pub(crate) struct FeedActor {
    pub(crate) status: Arc<ActorStatus>,
    feed: FeedSettings,
    feeds: Arc<Feeds>,
    database_dir: PathBuf,
    cordon: Cordon,
}

impl Actor for FeedActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.spawn(self.clone().run().into_actor(self));
    }
}

impl FeedActor {
    /// Each start of the actor begins with a check.
    async fn run(self) {
        let (FeedSettings { name, interval, .. }, metrics) = (&self.feed, self.cordon.metrics());
        let (label, folder) = ([("feed", name.clone())], feeds_folder(&self.database_dir));
        let mut state = FeedState::read(&self.database_dir, name);
        drop(metrics.feed_failures.get_or_create(&label));
        loop {
            self.status.set_state("updating");
            self.status.end_work();
            state.error = self.update(&folder, &mut state).await.err().map(|error| error.message);
            if let Some(cause) = &state.error {
                tracing::error!(
                    feed = name,
                    cause,
                    "a feed could not be updated, so nothing has changed"
                );
                metrics.feed_failures.get_or_create(&label).inc();
                self.status.set_error(cause.clone());
            } else {
                state.succeeded_at = Some(self.cordon.now());
            }
            if let Err(error) = save(&state, &folder, name) {
                tracing::warn!(feed = name, %error, "a feed's state could not be saved");
            }
            metrics
                .feed_checked_at
                .get_or_create(&label)
                .set(state.succeeded_at.map_or(0, |at| at.unix_secs().cast_signed()));
            state.succeeded_at.inspect(|at| {
                self.status.begin_work("time since it was last up to date".to_owned(), *at)
            });
            self.status.set_state(if state.error.is_some() { "failing" } else { "idle" });
            tokio::time::sleep(if state.error.is_some() {
                RETRY_PAUSE.min(*interval)
            } else {
                *interval
            })
            .await;
        }
    }

    async fn update(&self, folder: &Path, state: &mut FeedState) -> Result<(), TransferError> {
        let (url, target) = (self.feed.url.expose(), folder.join(&self.feed.name));
        let headers = Vec::from_iter(
            self.feed.headers.iter().map(|(name, value)| (name.clone(), value.expose().to_owned())),
        );
        let source = Some(Hash::of(format!("{url} {headers:?}").as_bytes()));
        let validators =
            if state.source == source && target.is_dir() { &state.validators[..] } else { &[] };
        let unwritable = |error| {
            TransferError::misconfigured(format!("cannot write in {}: {error}", folder.display()))
        };
        let mut download = fs::create_dir_all(folder)
            .and_then(|()| NamedTempFile::new_in(folder))
            .map_err(unwritable)?;
        let Some(validators) = self
            .feeds
            .client
            .download_if_changed(url, &headers, validators, MAX_FEED_BYTES, &mut download)
            .await?
        else {
            return Ok(());
        };
        let name = Url::parse(url)
            .ok()
            .and_then(|url| Some(url.path_segments()?.next_back()?.to_owned()))
            .unwrap_or_default();
        let feeds = self.feeds.clone();
        let install = move |_: &_| {
            install_feed(download.path(), &name, &target, &feeds.virus, &feeds.context)
        };
        let files = self.cordon.offload(install).await.map_err(TransferError::misconfigured)?;
        tracing::info!(feed = self.feed.name, files, "a feed has been updated");
        (state.source, state.validators) = (source, validators);
        Ok(())
    }
}

fn save(state: &FeedState, folder: &Path, name: &str) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(&serde_json::to_vec(state)?)?;
    Ok(file.persist(state_file(folder, name)).map(drop)?)
}

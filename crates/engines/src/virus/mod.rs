//! The virus engine: ClamAV's clamd, either Cordon's own or a pool of external ones.

mod alerts;
mod bombs;
mod check;
mod client;
mod connection;
mod diagnose;
mod external;
mod freshclam;
mod launch;
mod memory;
mod pool;
mod probe;
mod process;
mod protocol;
mod scratch;
mod settings;
mod signatures;
mod supervisor;
mod temp_space;
mod trial;

use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use cordon_domain::CheckOptions;
use cordon_memory::{MemoryBudget, is_in_memory};
use parking_lot::Mutex;

pub use self::check::UNPACKED_BY_CLAMAV;
use self::check::VirusCheck;
use self::client::Client;
use self::external::Watcher;
use self::freshclam::{UpdateState, Updater};
use self::launch::Launcher;
use self::pool::Pool;
pub use self::settings::{TestSignatures, VirusSettings};
use self::supervisor::Supervisor;
pub(crate) use self::trial::TrialClamd;
use crate::{
    Availability, CacheRule, Caller, Check, Diagnosis, Engine, EngineContext, EngineError,
    EngineStatus, StartError, background,
};

/// clamd's MaxFileSize, which cannot be raised.
const LARGEST_FILE_BYTES: u64 = 2047 << 20;

pub struct VirusEngine {
    client: Client,
    keeps_hashes: bool,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl VirusEngine {
    /// Returns at once. The engine is `Starting` until a clamd answers. `workers` is the most
    /// checks that run at once.
    pub fn start(
        settings: &VirusSettings,
        context: &EngineContext,
        workers: usize,
    ) -> Result<Arc<Self>, StartError> {
        settings.validate().map_err(StartError::Setting)?;
        let addresses = settings.addresses().map_err(StartError::Setting)?;
        let cache_lifetime =
            (!addresses.is_empty()).then(|| Duration::from_secs(settings.external_cache_secs));
        let pool = Arc::new(Pool::new(addresses.len().max(1), cache_lifetime));
        let hang_timeout = settings.hang_timeout();
        let client = Client {
            pool: pool.clone(),
            limits: context.decoders.limits().clone(),
            hang_timeout,
            is_temp_dir_in_memory: is_in_memory(&settings.temp_dir),
        };
        let engine = Self {
            client,
            keeps_hashes: addresses.is_empty() && settings.lookback_days > 0,
            threads: Mutex::default(),
        };
        if context.max_upload_bytes > LARGEST_FILE_BYTES {
            tracing::warn!(
                "ClamAV reads at most 2047 MiB; larger uploads will fail the virus scan"
            );
        }
        let policy = format!("{} {:?}", context.reading_limits(), settings.clamd);
        if addresses.is_empty() {
            engine.start_own(settings, context, workers, policy.clone())?;
        }
        for (slot, address) in addresses.into_iter().enumerate() {
            let watcher =
                Watcher { pool: pool.clone(), slot, address, hang_timeout, policy: policy.clone() };
            engine.spawn("clamd-watcher", move || watcher.run())?;
        }
        Ok(Arc::new(engine))
    }

    /// Needs no running server, and changes nothing.
    pub fn diagnose(
        settings: &VirusSettings,
        data_dir: &Path,
        memory: &MemoryBudget,
    ) -> Vec<Diagnosis> {
        diagnose::diagnose(settings, data_dir, memory)
    }

    fn start_own(
        &self,
        settings: &VirusSettings,
        context: &EngineContext,
        workers: usize,
        policy: String,
    ) -> std::io::Result<()> {
        let pool = &self.client.pool;
        let database_dir = settings.database_dir(&context.data_dir);
        // So that an operator finds a place for custom signatures. Reading it reports any fault.
        let _ = std::fs::create_dir_all(&database_dir);
        let state = Arc::new(Mutex::new(UpdateState::Idle));
        if settings.runs_freshclam() {
            *state.lock() = UpdateState::FirstRun;
            let (pool, settings) = (pool.clone(), settings.clone());
            let updater = Updater {
                proxy: context.proxy.clone(),
                memory: context.memory.clone(),
                pool,
                settings,
                database_dir: database_dir.clone(),
                state: state.clone(),
            };
            self.spawn("freshclam", move || updater.run())?;
        }
        let (temp_dir, hang_timeout) = (settings.temp_dir.clone(), settings.hang_timeout());
        let launcher = Launcher {
            is_verbose: false,
            temp_dir,
            workers,
            hang_timeout,
            fuzzy_hash: settings.fuzzy_hash,
            policy,
            memory: context.memory.clone(),
        };
        let supervisor =
            Supervisor::new(pool.clone(), launcher, settings.clone(), &context.data_dir, state);
        self.spawn("clamd-supervisor", move || supervisor.run())
    }

    fn spawn(&self, name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
        self.threads.lock().push(background::spawn(name, work)?);
        Ok(())
    }
}

impl Engine for VirusEngine {
    fn availability(&self) -> Availability {
        self.client.pool.availability()
    }

    fn status(&self) -> EngineStatus {
        self.client.pool.status()
    }

    fn cache_rule(&self) -> Option<CacheRule> {
        self.client.pool.cache_rule()
    }

    fn start_check<'a>(
        &'a self,
        options: &CheckOptions,
        caller: Caller<'a>,
    ) -> Result<Box<dyn Check + 'a>, EngineError> {
        // The walk would be wasted.
        if self.availability() != Availability::Ready {
            return Err(self.client.outage());
        }
        Ok(Box::new(VirusCheck {
            client: &self.client,
            caller,
            allows_unreadable: options.allows_unreadable,
            keeps_hashes: self.keeps_hashes,
        }))
    }

    fn shut_down(&self) {
        let pool = &self.client.pool;
        pool.signal.stop();
        for thread in self.threads.lock().drain(..) {
            let _ = thread.join();
        }
        for slot in 0..pool.size() {
            pool.set_down(slot, Instant::now(), "the engine has been shut down".into());
        }
    }
}

impl Drop for VirusEngine {
    fn drop(&mut self) {
        self.shut_down();
    }
}

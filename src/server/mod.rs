//! `cordon serve`: putting the parts together, and taking them down in order.

mod admin_token;
mod listener;
mod tls;
mod welcome;

use std::ffi::OsString;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use cordon_actors::{
    BlockingScanner, Cordon, HttpsTransport, Ports, RealDisk, Scanner, Settings, SystemClock,
};
use cordon_domain::PerEngine;
use cordon_engines::{Decoders, Engine, EngineContext, NsfwEngine, VirusEngine, WorkerCommand};
use cordon_store::Store;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

pub use self::admin_token::read_admin_token;
pub use self::tls::CertificateFiles;
use crate::config::Config;
use crate::http::AppState;

/// After the drain, how long requests get to send their last bytes.
const LAST_REPLIES: Duration = Duration::from_secs(1);

pub fn serve(mut config: Config, trial: bool) -> anyhow::Result<ExitCode> {
    crate::telemetry::init(&config.log)?;
    config.data_dir = std::path::absolute(&config.data_dir)?;
    raise_open_file_limit();
    let store = Store::open(&config.data_dir)
        .with_context(|| format!("could not open data_dir {}", config.data_dir.display()))?;
    let store = Arc::new(store);
    let socket: TcpListener = listener::bind(config.server.listen)
        .with_context(|| format!("server.listen: could not listen on {}", config.server.listen))?;
    let engines: PerEngine<Arc<dyn Engine>> = start_engines(&config)?;

    let system = actix_web::rt::System::new();
    let outcome = system.block_on(run(&config, trial, socket, store, &engines));
    engines.iter().for_each(|(_, engine)| engine.shut_down());
    // Dropping the runtime would wait for any thread that is stuck in an engine or on the disk.
    // Nothing is lost by not waiting: whatever was reported is on disk.
    std::mem::forget(system);
    outcome.map(|()| ExitCode::SUCCESS)
}

async fn run(
    config: &Config,
    trial: bool,
    socket: TcpListener,
    store: Arc<Store>,
    engines: &PerEngine<Arc<dyn Engine>>,
) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let tls: Arc<rustls::ServerConfig> = tls::start(config)?;
    let admin_token = admin_token::read_or_create(config)?;
    let timeout = Duration::from_secs(config.webhook.timeout_secs);
    let transport =
        HttpsTransport::start(config.destination_guard(), tls::webhook_roots(config)?, timeout)?;
    let scanner =
        |engine| Arc::new(BlockingScanner(Arc::clone(&engines[engine]))) as Arc<dyn Scanner>;
    let ports = Ports {
        store,
        clock: Arc::new(SystemClock),
        disk: Arc::new(RealDisk),
        scanners: PerEngine::from_fn(scanner),
        transport: Arc::new(transport),
    };
    let cordon = Cordon::start(config.actor_settings(), ports)?;

    let watched: Cordon = cordon.clone();
    crate::allocator::return_unused_memory_when_idle(move || watched.is_busy())?;

    let bound: SocketAddr = socket.local_addr()?;
    let state = Arc::new(AppState::new(cordon.clone(), config, bound, admin_token));
    welcome::greet(&state, config, trial).await?;
    let drain = Duration::from_secs(config.server.shutdown_secs);
    let (server, closing) = listener::start(socket, tls, Arc::clone(&state), drain + LAST_REPLIES)?;
    let handle = server.handle();
    let mut serving = actix_web::rt::spawn(server);
    tracing::info!(address = %bound, url = state.base_url, "listening");

    tokio::select! {
        reason = cordon.failed() => bail!("giving up: {reason}"),
        ended = &mut serving => bail!("the listener stopped: {ended:?}"),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!(limit_secs = drain.as_secs(), "stopping: finishing the scans under way");
    closing.send_replace(true);
    let stopped = handle.stop(true);
    let finish = async {
        if !cordon.drain(drain).await {
            tracing::info!("the rest will resume at the next start");
        }
        cordon.release_waiters();
        let _ = tokio::time::timeout(LAST_REPLIES, stopped).await;
    };
    tokio::select! {
        () = finish => {}
        _ = interrupt.recv() => {}
    }
    cordon.stop();
    Ok(())
}

fn start_engines(config: &Config) -> anyhow::Result<PerEngine<Arc<dyn Engine>>> {
    // This names the running binary even after an upgrade has replaced its file.
    let own_binary = PathBuf::from("/proc/self/exe");
    let program: PathBuf = if own_binary.exists() { own_binary } else { std::env::current_exe()? };
    let worker = WorkerCommand { program, args: vec![OsString::from("decode-worker")] };
    let decoders =
        Arc::new(Decoders::new(worker, config.data_dir.join("scratch"), config.limits.clone()));
    let Settings { workers, max_upload_bytes, .. } = config.actor_settings();
    let context = |workers: usize| EngineContext {
        data_dir: config.data_dir.clone(),
        decoders: Arc::clone(&decoders),
        budget: config.limits.clone(),
        max_upload_bytes,
        workers,
    };
    let nsfw = NsfwEngine::start(&config.nsfw, &context(workers.nsfw))?;
    let virus = VirusEngine::start(&config.virus, &context(workers.virus))?;
    Ok(PerEngine { virus, nsfw })
}

/// Every upload, waiting request and webhook holds a descriptor, and the usual 1,024 is too few.
fn raise_open_file_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted: Option<u64> = Some(maximum.unwrap_or(u64::MAX).min(65_536)).max(current);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: wanted, maximum }) {
        tracing::warn!(%error, "could not raise the limit on open files");
    }
}

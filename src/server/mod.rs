//! `cordon serve`: putting the parts together, and taking them down in order.

mod admin_token;
mod buckets;
mod descriptors;
mod listener;
mod tls;
mod welcome;

use std::ffi::OsString;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use actix_web::web::Data;
use anyhow::{Context, bail};
use cordon_actors::{
    BlockingSanitizer, BlockingScanner, Cordon, EnginePort, Feeds, GuardedConnector,
    HttpsTransferClient, HttpsTransport, Ports, RealDisk, SystemClock,
};
use cordon_domain::{AccountId, EngineKind};
use cordon_engines::{
    CheckRunner, Combined, Decoders, Engine, EngineContext, NsfwEngine, Sandbox, VirusEngine,
    WalkLimits, WorkerCommand, YaraEngine,
};
use cordon_memory::MemoryBudget;
use cordon_store::Store;
use tokio::signal::unix::{SignalKind, signal};

pub use self::admin_token::read_admin_token;
pub use self::buckets::bucket_network;
pub use self::listener::bind;
pub use self::tls::{CertificateFiles, trusted_roots};
pub use self::welcome::Greeting;
use crate::config::{Config, cores};
use crate::dashboard::Dashboard;
use crate::http::AppState;
use crate::listeners::Listeners;

pub const SCRATCH_DIR: &str = "scratch";
/// After the drain, how long requests get to send their last bytes.
const LAST_REPLIES: Duration = Duration::from_secs(1);

type StartedEngine = (EngineKind, Arc<dyn Engine>, EnginePort);

pub fn serve(mut config: Config, greeting: Greeting) -> anyhow::Result<ExitCode> {
    crate::telemetry::init(&config.log)?;
    config.data_dir = std::path::absolute(&config.data_dir)?;
    let max_webhooks = descriptors::share_out(&mut config);
    let store = Store::open(&config.data_dir)
        .with_context(|| format!("could not open data_dir {}", config.data_dir.display()))?;
    let store = Arc::new(store);
    let socket = listener::bind(config.server.listen)
        .with_context(|| format!("server.listen: could not listen on {}", config.server.listen))?;
    let context = engine_context(&config, config.data_dir.join(SCRATCH_DIR))?;
    check_sandbox(&context.decoders)?;
    context.memory.follow_server()?;
    let engines = start_engines(&config, &context)?;

    let system = actix_web::rt::System::new();
    let outcome =
        system.block_on(run(&config, greeting, socket, store, &engines, context, max_webhooks));
    engines.iter().for_each(|(_, engine, _)| engine.shut_down());
    // Dropping the runtime would wait for any thread that is stuck in an engine or on the disk.
    // Nothing is lost by not waiting: whatever was reported is on disk.
    std::mem::forget(system);
    outcome.map(|()| ExitCode::SUCCESS)
}

async fn run(
    config: &Config,
    greeting: Greeting,
    socket: TcpListener,
    store: Arc<Store>,
    engines: &[StartedEngine],
    context: EngineContext,
    max_webhooks: usize,
) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let tls = tls::start(config)?;
    let admin_token = admin_token::read_or_create(config)?;
    let roots =
        tls::trusted_roots("webhook.extra_ca_file", config.webhook.extra_ca_file.as_deref())?;
    let transport = HttpsTransport::start(
        GuardedConnector::new(config.destination_guard(), roots, config.proxy()?)?,
        Duration::from_secs(config.webhook.timeout_secs),
    );
    let roots =
        tls::trusted_roots("transfer.extra_ca_file", config.transfer.extra_ca_file.as_deref())?;
    let transfer_client = HttpsTransferClient::start(
        GuardedConnector::new(config.transfer_guard(), roots, config.proxy()?)?,
        Duration::from_secs(config.transfer.timeout_secs),
        Duration::from_secs(config.upload.stall_secs),
    );
    let feeds = Feeds {
        list: config.feed_settings()?,
        client: transfer_client.clone(),
        virus: config.virus.clone(),
        context: context.clone(),
    };
    let ports = Ports {
        store,
        clock: Arc::new(SystemClock),
        disk: Arc::new(RealDisk),
        engines: engines.iter().map(|(kind, _, port)| (*kind, port.clone())).collect(),
        sanitizer: Arc::new(BlockingSanitizer(context.decoders)),
        memory: context.memory,
        transport: Arc::new(transport),
        transfer_client: Arc::new(transfer_client),
    };
    let cordon = Cordon::start(config.actor_settings(max_webhooks), ports)?;

    let watched = cordon.clone();
    crate::allocator::return_unused_memory_when_idle(move || watched.is_busy())?;

    let bound = socket.local_addr()?;
    let dashboard: Data<Dashboard> = Data::default();
    let sessions = dashboard.clone();
    let on_disabled = Box::new(move |account| sessions.end_sessions(account));
    let state = Arc::new(AppState::new(cordon.clone(), config, bound, admin_token, on_disabled));
    welcome::greet(&state, config, greeting).await?;
    let listeners = Listeners::start(&cordon, config)?;
    let background = cordon.start_background(
        buckets::settings(&cordon, config)?,
        bucket_network(config)?,
        feeds,
    );
    let drain = Duration::from_secs(config.server.shutdown_secs);
    let max_connections = config.capacity.connections as usize;
    let (server, closing) = listener::start(
        socket,
        tls,
        state.clone(),
        dashboard,
        max_connections,
        drain + LAST_REPLIES,
    )?;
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
    drop(background);
    let requests_end = tokio::time::timeout(drain, listeners.stop());
    let stopped = handle.stop(true);
    let finish = async {
        if !tokio::join!(cordon.drain(drain), requests_end).0 {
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

/// The account that a setting names.
pub fn find_account(cordon: &Cordon, wanted: &str) -> anyhow::Result<AccountId> {
    let accounts = cordon.accounts()?.into_iter();
    let named =
        accounts.filter(|account| account.name == wanted || account.id.to_string() == wanted);
    match named.map(|account| account.id).collect::<Vec<AccountId>>()[..] {
        [id] => Ok(id),
        [] => bail!("no account has the id or name {wanted:?}"),
        _ => bail!("several accounts are named {wanted:?}; give its id"),
    }
}

/// Decoder processes that run this same program.
pub fn decoders(limits: &WalkLimits, scratch_dir: PathBuf) -> std::io::Result<Decoders> {
    // This names the running binary even after an upgrade has replaced its file.
    let own_binary = PathBuf::from("/proc/self/exe");
    let program = if own_binary.exists() { own_binary } else { std::env::current_exe()? };
    let worker = WorkerCommand { program, args: vec![OsString::from("decode-worker")] };
    Ok(Decoders::new(worker, scratch_dir, limits.clone()))
}

fn check_sandbox(decoders: &Decoders) -> anyhow::Result<()> {
    match (decoders.limits().sandbox, decoders.confinement().map(|confinement| confinement.lacks()))
    {
        (Sandbox::Required, Err(error)) => return Err(error.into()),
        (Sandbox::Off, _) => {
            tracing::warn!("limits.sandbox is \"off\": decoders have all of the server's rights")
        }
        (_, Ok(Some(lacks))) => tracing::warn!("the sandbox is incomplete: {lacks}"),
        _ => {}
    }
    Ok(())
}

pub fn engine_context(config: &Config, scratch_dir: PathBuf) -> anyhow::Result<EngineContext> {
    let decoders = decoders(&config.limits, scratch_dir)?;
    Ok(EngineContext {
        data_dir: config.data_dir.clone(),
        decoders: Arc::new(decoders),
        memory: MemoryBudget::new(config.limits.memory_bytes),
        max_upload_bytes: config.upload.max_bytes,
        proxy: config.proxy()?,
    })
}

/// The list of checks. Each has an engine, and a pool of workers.
fn start_engines(config: &Config, context: &EngineContext) -> anyhow::Result<Vec<StartedEngine>> {
    let listed = |kind, engine: Arc<dyn Engine>, workers, saturating_jobs| {
        let scanner = Arc::new(BlockingScanner::new(CheckRunner::new(engine.clone(), context)));
        (kind, engine, EnginePort { scanner, workers, saturating_jobs })
    };
    let (virus_workers, local_jobs) = (config.virus_workers(), 2 * cores());
    // External clamds have processors of their own.
    let virus_jobs = if config.virus.clamd.is_empty() { local_jobs } else { virus_workers };
    let nsfw = NsfwEngine::start(&config.nsfw, context)?;
    let virus = VirusEngine::start(&config.virus, context, virus_workers)?;
    let yara = YaraEngine::start(config.virus.database_dir(&config.data_dir), context)?;
    Ok(vec![
        listed(EngineKind::VIRUS, Arc::new(Combined(virus, yara)), virus_workers, virus_jobs),
        listed(EngineKind::NSFW, nsfw, config.nsfw_workers(), local_jobs),
    ])
}

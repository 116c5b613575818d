//! A port that speaks clamd's protocol, so that its clients can use Cordon unchanged.

mod replies;
mod session;

use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use anyhow::Context;
use cordon_actors::Cordon;
use ipnet::IpNet;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio::time::{sleep, timeout};

use self::session::Service;
use crate::config::{Config, Endpoint};
use crate::server::find_account;

/// Further clients wait in the kernel's queue, as they do for a busy clamd.
pub const MAX_CLIENTS: usize = 256;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// How often it asks whether Cordon can scan, beside after each submission.
const READINESS_PAUSE: Duration = Duration::from_millis(100);

trait Connection: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Connection for T {}

enum Listener {
    Tcp(TcpListener, Vec<IpNet>),
    Unix(UnixListener),
}

/// Listens, if the settings ask for that, until what it returns is dropped.
pub fn start(cordon: &Cordon, config: &Config) -> anyhow::Result<Option<oneshot::Sender<()>>> {
    let settings = &config.clamd_listener;
    let Some(endpoint) = settings.endpoint()? else { return Ok(None) };
    let service = Service {
        cordon: cordon.clone(),
        account: find_account(cordon, &settings.account).context("clamd_listener.account")?,
        request: settings.request()?,
        stall_limit: Duration::from_secs(config.upload.stall_secs),
        submitted: Notify::new(),
    };
    let allowed = settings.allow_networks.clone();
    let bind = move || Listener::bind(&endpoint, &allowed);
    let listener = bind().context("clamd_listener.listen: could not listen")?;
    tracing::info!(address = settings.listen, "listening for clamd clients");
    let (stop, stopped) = oneshot::channel();
    // A submission reads the store, which the actors' own thread must not wait for.
    actix_rt::Arbiter::new().spawn_fn(move || {
        actix_rt::spawn(async move {
            tokio::select! {
                _ = stopped => {}
                () = serve_while_ready(listener, bind, Arc::new(service)) => {}
            }
        });
    });
    Ok(Some(stop))
}

/// While Cordon cannot scan, the socket is closed, as a stopped clamd's is. Some clients would take
/// an `ERROR`, or a connection that ends without a reply, as leave to accept the file.
async fn serve_while_ready(
    mut listener: Listener,
    bind: impl Fn() -> io::Result<Listener>,
    service: Arc<Service>,
) {
    let room = Arc::new(Semaphore::new(MAX_CLIENTS));
    let readiness = || service.cordon.require_readiness(service.account, &service.request);
    loop {
        let until_unready = async {
            loop {
                if let Err(cause) = readiness() {
                    return cause;
                }
                let _ = timeout(READINESS_PAUSE, service.submitted.notified()).await;
            }
        };
        tokio::select! {
            biased;
            cause = until_unready => tracing::warn!(%cause, "refusing clamd clients for now"),
            () = listener.serve(&service, &room) => {}
        }
        drop(listener);
        listener = loop {
            sleep(READINESS_PAUSE).await;
            match readiness().map(|()| bind()) {
                Ok(Ok(listener)) => break listener,
                Ok(Err(error)) => {
                    tracing::error!(%error, "clamd_listener.listen: could not listen again");
                    sleep(service.stall_limit).await;
                }
                Err(_) => {}
            }
        };
        tracing::info!("taking clamd clients again");
    }
}

impl Listener {
    fn bind(endpoint: &Endpoint, allowed: &[IpNet]) -> io::Result<Self> {
        match endpoint {
            Endpoint::Tcp(address) => {
                let socket = std::net::TcpListener::bind(address)?;
                socket.set_nonblocking(true)?;
                Ok(Self::Tcp(TcpListener::from_std(socket)?, allowed.to_vec()))
            }
            Endpoint::Unix(path) => {
                // One that still answers may be a real clamd's.
                let is_socket = fs::metadata(path).is_ok_and(|file| file.file_type().is_socket());
                if is_socket && std::os::unix::net::UnixStream::connect(path).is_err() {
                    fs::remove_file(path)?;
                }
                UnixListener::bind(path).map(Self::Unix)
            }
        }
    }

    async fn serve(&self, service: &Arc<Service>, room: &Arc<Semaphore>) {
        while let Ok(place) = Arc::clone(room).acquire_owned().await {
            match self.accept().await {
                Ok(Some(connection)) => {
                    let service = Arc::clone(service);
                    actix_rt::spawn(
                        async move { drop((service.converse(connection).await, place)) },
                    );
                }
                Ok(None) => {}
                Err(_) => sleep(ACCEPT_PAUSE).await,
            }
        }
    }

    /// `None` for a client outside the allowed networks.
    async fn accept(&self) -> io::Result<Option<Box<dyn Connection>>> {
        match self {
            Self::Unix(listener) => Ok(Some(Box::new(listener.accept().await?.0))),
            Self::Tcp(listener, allowed) => {
                let (stream, client) = listener.accept().await?;
                if !allowed.iter().any(|network| network.contains(&client.ip().to_canonical())) {
                    tracing::info!(%client, "a clamd client is not in clamd_listener.allow_networks");
                    return Ok(None);
                }
                stream.set_nodelay(true)?;
                Ok(Some(Box::new(stream)))
            }
        }
    }
}

//! A socket that speaks clamd's protocol, so that its clients can use Cordon unchanged.

mod descriptors;
mod local_files;
pub(super) mod replies;
mod session;

use std::os::unix::fs::FileTypeExt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use ipnet::IpNet;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixListener;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, timeout};

use self::descriptors::{DescriptorReader, Descriptors};
use self::session::Service;
use super::sockets::{self, Port};
use super::{Stop, Submitter};
use crate::config::{ClamdListenerConfig, Endpoint};

pub(super) const MAX_CLIENTS: usize = 256;
/// How often it asks whether Cordon can scan, beside after each submission.
const READINESS_PAUSE: Duration = Duration::from_millis(100);

struct Connection {
    reader: Box<dyn AsyncRead + Unpin>,
    writer: Box<dyn AsyncWrite + Unpin>,
    /// Only a Unix socket can bring any.
    descriptors: Descriptors,
}

enum Listener {
    Tcp(Port),
    Unix(UnixListener),
}

pub(super) fn start(
    submitter: Submitter,
    endpoint: Endpoint,
    settings: &ClamdListenerConfig,
    stop: Stop,
) -> io::Result<()> {
    let allowed = settings.allow_networks.clone();
    let bind = move || Listener::bind(&endpoint, &allowed);
    let listener = bind()?;
    tracing::info!(address = settings.listen, "taking clamd clients");
    for root in settings.roots.iter().filter(|root| !root.is_dir()) {
        tracing::warn!(root = %root.display(), "clamd_listener.roots names a folder that is not there");
    }
    let service =
        Service { submitter, roots: settings.roots.clone().into(), submitted: Notify::new() };
    stop.spawn_listener(move || serve_while_ready(listener, bind, Rc::new(service)));
    Ok(())
}

/// While Cordon cannot scan, the socket is closed, as a stopped clamd's is. Some clients would take
/// an `ERROR`, or a connection that ends without a reply, as leave to accept the file.
async fn serve_while_ready(
    mut listener: Listener,
    bind: impl Fn() -> io::Result<Listener>,
    service: Rc<Service>,
) {
    let room = Arc::new(Semaphore::new(MAX_CLIENTS));
    let readiness = || service.submitter.require_readiness();
    loop {
        let until_unready = async {
            loop {
                if let Err(cause) = readiness() {
                    return cause;
                }
                let _ = timeout(READINESS_PAUSE, service.submitted.notified()).await;
            }
        };
        let converse = |connection| service.clone().converse(connection);
        tokio::select! {
            biased;
            cause = until_unready => tracing::warn!(%cause, "refusing clamd clients for now"),
            () = sockets::serve(room.clone(), async || listener.accept().await, converse) => {}
        }
        drop(listener);
        listener = loop {
            sleep(READINESS_PAUSE).await;
            match readiness().map(|()| bind()) {
                Ok(Ok(listener)) => break listener,
                Ok(Err(error)) => {
                    tracing::error!(%error, "clamd_listener.listen: could not listen again");
                    sleep(service.submitter.stall_limit).await;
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
            Endpoint::Tcp(address) => Port::bind(address, allowed).map(Self::Tcp),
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

    async fn accept(&self) -> io::Result<Connection> {
        let descriptors = Descriptors::default();
        Ok(match self {
            Self::Tcp(port) => {
                let (reader, writer) = port.accept().await?.0.into_split();
                Connection { reader: Box::new(reader), writer: Box::new(writer), descriptors }
            }
            Self::Unix(listener) => {
                let (socket, writer) = listener.accept().await?.0.into_split();
                let reader = DescriptorReader { socket, received: descriptors.clone() };
                Connection { reader: Box::new(reader), writer: Box::new(writer), descriptors }
            }
        })
    }
}

//! An HTTPS webhook receiver on loopback.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use crate::http::{crypto_provider, read_message};
use crate::server::Server;

/// By scan id: when each delivery came, and its body.
type Deliveries = HashMap<String, Vec<(Instant, Value)>>;

#[derive(Clone)]
pub struct Receiver {
    pub url: String,
    deliveries: Arc<Mutex<Deliveries>>,
    pub arrived: watch::Sender<()>,
}

impl Receiver {
    /// Also makes the server trust it, from its next start.
    pub async fn start(server: &mut Server) -> anyhow::Result<Self> {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let ca_file = server.dir.path().join("receiver.pem");
        std::fs::write(&ca_file, identity.cert.pem())?;
        server.set("CORDON_WEBHOOK__EXTRA_CA_FILE", ca_file);
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        let tls = rustls::ServerConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], key.into())?;
        let (acceptor, listener) =
            (TlsAcceptor::from(Arc::new(tls)), TcpListener::bind("127.0.0.1:0").await?);
        let url = format!("https://{}/", listener.local_addr()?);
        let receiver = Self { url, deliveries: Arc::default(), arrived: watch::Sender::new(()) };
        let serving = receiver.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(serving.clone().serve(acceptor.clone(), socket));
            }
        });
        Ok(receiver)
    }

    pub fn deliveries(&self) -> MutexGuard<'_, Deliveries> {
        self.deliveries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn serve(self, acceptor: TlsAcceptor, socket: TcpStream) -> anyhow::Result<()> {
        socket.set_nodelay(true)?;
        let (mut stream, mut buffer) = (acceptor.accept(socket).await?, Vec::new());
        loop {
            let body: Value =
                serde_json::from_slice(&read_message(&mut stream, &mut buffer).await?.1)?;
            let id = body["scan_id"].as_str().unwrap_or_default().to_owned();
            self.deliveries().entry(id).or_default().push((Instant::now(), body));
            self.arrived.send_replace(());
            stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").await?;
            stream.flush().await?;
        }
    }
}

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::{Value, eventually};

/// One certificate for every receiver, which every test server is told to trust.
pub static RECEIVER_CERT: LazyLock<rcgen::CertifiedKey<rcgen::KeyPair>> = LazyLock::new(|| {
    rcgen::generate_simple_self_signed(["localhost", "127.0.0.1"].map(String::from)).unwrap()
});

#[derive(Clone, Debug)]
pub struct Delivery {
    pub method: String,
    pub target: String,
    /// With names in lower case.
    pub headers: HashMap<String, String>,
    pub body: String,
}

impl Delivery {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

type Respond = dyn Fn(&Delivery, &mut dyn Write) -> std::io::Result<()> + Send + Sync;

/// A real HTTPS webhook receiver on loopback, with a thread for each connection.
pub struct Receiver {
    pub port: u16,
    deliveries: Arc<Mutex<Vec<Delivery>>>,
}

impl Receiver {
    pub fn start() -> Self {
        Self::answering(|_| 200)
    }

    pub fn on_port(port: u16) -> Self {
        Self::listen(port, &RECEIVER_CERT, |_, stream| {
            stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n")
        })
    }

    pub fn answering(status: impl Fn(&Delivery) -> u16 + Send + Sync + 'static) -> Self {
        Self::raw(move |delivery, stream| {
            write!(stream, "HTTP/1.1 {} Reply\r\ncontent-length: 0\r\n\r\n", status(delivery))
        })
    }

    /// `respond` writes the whole HTTP response, as slowly or as badly as it likes.
    pub fn raw(
        respond: impl Fn(&Delivery, &mut dyn Write) -> std::io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::with_certificate(&RECEIVER_CERT, respond)
    }

    pub fn with_certificate(
        identity: &rcgen::CertifiedKey<rcgen::KeyPair>,
        respond: impl Fn(&Delivery, &mut dyn Write) -> std::io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::listen(0, identity, respond)
    }

    fn listen(
        port: u16,
        identity: &rcgen::CertifiedKey<rcgen::KeyPair>,
        respond: impl Fn(&Delivery, &mut dyn Write) -> std::io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let key = rustls::pki_types::PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        let tls = ServerConfig::builder_with_provider(cordon_actors::crypto_provider());
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let tls =
            Arc::new(tls.with_single_cert(vec![identity.cert.der().clone()], key.into()).unwrap());
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        let receiver =
            Self { port: listener.local_addr().unwrap().port(), deliveries: Arc::default() };
        let (deliveries, respond) = (Arc::clone(&receiver.deliveries), Arc::new(respond));
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let stream =
                    StreamOwned::new(ServerConnection::new(Arc::clone(&tls)).unwrap(), socket);
                let (deliveries, respond) = (Arc::clone(&deliveries), Arc::clone(&respond));
                std::thread::spawn(move || serve(BufReader::new(stream), &deliveries, &*respond));
            }
        });
        receiver
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}/hook", self.port)
    }

    pub fn deliveries(&self) -> Vec<Delivery> {
        self.deliveries.lock().clone()
    }

    /// Waits until at least `count` have arrived.
    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Delivery> {
        eventually("webhooks", || Some(self.deliveries()).filter(|all| all.len() >= count))
    }
}

fn serve(
    mut stream: BufReader<StreamOwned<ServerConnection, TcpStream>>,
    deliveries: &Mutex<Vec<Delivery>>,
    respond: &Respond,
) -> Option<()> {
    loop {
        let mut lines =
            stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let request_line = lines.next()?;
        let header = |line: String| {
            line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().into()))
        };
        let headers: HashMap<String, String> = lines.filter_map(header).collect();
        let mut body =
            vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        stream.read_exact(&mut body).ok()?;
        let mut words = request_line.split(' ').map(String::from);
        let (method, target) = (words.next()?, words.next()?);
        let delivery = Delivery { method, target, headers, body: String::from_utf8(body).unwrap() };
        deliveries.lock().push(delivery.clone());
        let mut output = std::io::BufWriter::new(stream.get_mut());
        respond(&delivery, &mut output).and_then(|()| output.flush()).ok()?;
    }
}

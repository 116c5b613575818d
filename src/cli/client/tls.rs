//! TLS for the command line. It differs from ureq's own in two ways: a certificate can be trusted
//! as itself, and a refusal that arrives during an upload is not lost.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::{Arc, OnceLock};

use cordon_actors::crypto_provider;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore,
    SignatureScheme, StreamOwned,
};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, Either, LazyBuffers, NextTimeout, Transport,
    TransportAdapter,
};

const MAX_EARLY_REPLY_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub enum Trust {
    /// A server that presents one of these, under any name, or whose certificate is issued by one
    /// of these or by one of the system's roots.
    Certificates(Vec<CertificateDer<'static>>),
    /// Only for asking this host's own server about its health, which sends no secret.
    Anyone,
}

#[derive(Debug)]
struct Verifier {
    trust: Trust,
    /// Reading the system's roots takes longer than a small scan, so it waits until needed.
    by_issuer: OnceLock<Option<Arc<WebPkiServerVerifier>>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let known = match &self.trust {
            Trust::Certificates(known) if !known.iter().any(|known| known == presented) => known,
            _ => return Ok(ServerCertVerified::assertion()),
        };
        let by_issuer = self.by_issuer.get_or_init(|| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(known.iter().cloned());
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            WebPkiServerVerifier::builder_with_provider(roots.into(), crypto_provider())
                .build()
                .ok()
        });
        let by_issuer = by_issuer.as_ref().ok_or(CertificateError::UnknownIssuer)?;
        by_issuer.verify_server_cert(presented, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[derive(Debug)]
pub struct TlsConnector(Arc<ClientConfig>);

impl TlsConnector {
    pub fn new(trust: Trust) -> Result<Self, rustls::Error> {
        let algorithms = crypto_provider().signature_verification_algorithms;
        let verifier = Verifier { trust, by_issuer: OnceLock::new(), algorithms };
        let config = ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        Ok(Self(Arc::new(config)))
    }
}

impl<In: Transport> Connector<In> for TlsConnector {
    type Out = Either<In, TlsTransport>;

    fn connect(
        &self,
        details: &ConnectionDetails,
        chained: Option<In>,
    ) -> Result<Option<Self::Out>, ureq::Error> {
        let Some(plain) = chained else { return Ok(None) };
        // The hop to an `http://` proxy, through which the server's TLS is then tunnelled.
        if !details.needs_tls() {
            return Ok(Some(Either::A(plain)));
        }
        let host = details.uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(|_| ureq::Error::HostNotFound)?;
        let mut session = ClientConnection::new(self.0.clone(), name)?;
        let mut socket = TransportAdapter::new(plain.boxed(), details.current_time.clone());
        socket.set_timeout(details.timeout);
        session.complete_io(&mut socket)?;
        let buffers = LazyBuffers::new(
            details.config.input_buffer_size(),
            details.config.output_buffer_size(),
        );
        Ok(Some(Either::B(TlsTransport { buffers, stream: StreamOwned::new(session, socket) })))
    }
}

/// The bytes of a response that came before the server stopped reading the request.
#[derive(Debug, thiserror::Error)]
#[error("the server answered before the request was sent in full")]
pub struct EarlyReply(pub String);

#[derive(derive_more::Debug)]
#[debug("TlsTransport")]
pub struct TlsTransport {
    buffers: LazyBuffers,
    stream: StreamOwned<ClientConnection, TransportAdapter>,
}

impl TlsTransport {
    /// Goes round the stream's own `read`, which would first try to write again.
    fn early_reply(&mut self) -> Option<EarlyReply> {
        let StreamOwned { conn: session, sock: socket } = &mut self.stream;
        let mut reply = Vec::new();
        while reply.len() < MAX_EARLY_REPLY_BYTES
            && session.read_tls(socket).is_ok_and(|bytes| bytes > 0)
            && session.process_new_packets().is_ok()
        {
            // It ends in an error whenever more could come, and keeps what it has read.
            let _ = session.reader().read_to_end(&mut reply);
        }
        (!reply.is_empty()).then(|| EarlyReply(String::from_utf8_lossy(&reply).into_owned()))
    }
}

impl Transport for TlsTransport {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), ureq::Error> {
        self.stream.sock.set_timeout(timeout);
        let output = &self.buffers.output()[..amount];
        let Err(error) = self.stream.write_all(output).and_then(|()| self.stream.flush()) else {
            return Ok(());
        };
        let hung_up = matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset);
        let reply = hung_up.then(|| self.early_reply()).flatten();
        Err(reply.map_or(error, io::Error::other).into())
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, ureq::Error> {
        self.stream.sock.set_timeout(timeout);
        let amount = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(amount);
        Ok(amount > 0)
    }

    fn is_open(&mut self) -> bool {
        self.stream.sock.get_mut().is_open()
    }

    fn is_tls(&self) -> bool {
        true
    }
}

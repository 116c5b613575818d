//! Checking a receiver's certificate: rustls's own checks, and one case that it would refuse.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

#[derive(Debug)]
pub(super) struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    roots: Arc<RootCertStore>,
}

impl Verifier {
    /// `None` if there are no roots.
    pub(super) fn new(roots: RootCertStore) -> Option<Self> {
        let roots = Arc::new(roots);
        let usual = WebPkiServerVerifier::builder_with_provider(
            roots.clone(),
            cordon_engines::crypto_provider(),
        );
        Some(Self { usual: usual.build().ok()?, roots })
    }

    /// Whoever holds such a key could issue any certificate, so it needs no chain.
    fn has_key_of_a_root(&self, certificate: &ParsedCertificate<'_>) -> bool {
        let key = certificate.subject_public_key_info();
        // A root keeps its key without the tag and length of the outer sequence.
        let length_bytes = key.get(1).and_then(|first| first.checked_sub(0x80)).unwrap_or(0);
        let content = key.get(2 + usize::from(length_bytes)..);
        let mut unconstrained =
            self.roots.roots.iter().filter(|root| root.name_constraints.is_none());
        unconstrained.any(|root| Some(&*root.subject_public_key_info) == content)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.usual.verify_server_cert(certificate, intermediates, host, ocsp, now) {
            // `openssl req -x509` marks its certificates as authorities, and rustls refuses those
            // from a server, after it has checked their dates.
            Err(error @ Error::InvalidCertificate(CertificateError::Other(_))) => {
                let parsed = ParsedCertificate::try_from(certificate)?;
                if !self.has_key_of_a_root(&parsed) {
                    return Err(error);
                }
                verify_server_name(&parsed, host).map(|()| ServerCertVerified::assertion())
            }
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

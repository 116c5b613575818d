//! Certificates: the server's own, which reloads when its files change, and those it trusts.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use cordon_actors::crypto_provider;
use cordon_store::{CERT_FILE, KEY_FILE, write_private};
use parking_lot::RwLock;
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{RootCertStore, ServerConfig};
use tokio::signal::unix::{SignalKind, signal};

use crate::config::Config;

const RELOAD_CHECK: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct CertificateFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl CertificateFiles {
    pub fn of(config: &Config) -> Self {
        let or_own =
            |file: &Option<PathBuf>, own| file.clone().unwrap_or_else(|| config.data_dir.join(own));
        Self {
            cert: or_own(&config.tls.cert_file, CERT_FILE),
            key: or_own(&config.tls.key_file, KEY_FILE),
        }
    }

    /// Fails unless both files can be read and belong together.
    pub fn load(&self) -> anyhow::Result<CertifiedKey> {
        let chain = read_certificates(&self.cert).context("tls.cert_file")?;
        let key = PrivateKeyDer::from_pem_file(&self.key)
            .with_context(|| format!("tls.key_file: no private key in {}", self.key.display()))?;
        CertifiedKey::from_der(chain, key, &crypto_provider())
            .context("tls.key_file: the key cannot be used with tls.cert_file")
    }

    /// Contents rather than times, since a renewal may swap a link or keep the old time.
    fn contents(&self) -> [Option<Vec<u8>>; 2] {
        [&self.cert, &self.key].map(|path| fs::read(path).ok())
    }

    fn create_self_signed(&self) -> anyhow::Result<()> {
        let mut params =
            CertificateParams::new(["localhost", "127.0.0.1", "::1"].map(String::from))?;
        params.distinguished_name.push(DnType::CommonName, "Cordon (self-signed)");
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        params.use_authority_key_identifier_extension = true;
        params.is_ca = rcgen::IsCa::ExplicitNoCa;
        let key = KeyPair::generate()?;
        // The key first: a certificate on disk means that both are.
        write_private(&self.key, key.serialize_pem().as_bytes())?;
        write_private(&self.cert, params.self_signed(&key)?.pem().as_bytes())?;
        // Clients need the certificate, and it is no secret.
        Ok(fs::set_permissions(&self.cert, std::os::unix::fs::PermissionsExt::from_mode(0o644))?)
    }
}

#[derive(Debug)]
struct CurrentCertificate(RwLock<Arc<CertifiedKey>>);

impl ResolvesServerCert for CurrentCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(Arc::clone(&self.0.read()))
    }
}

pub(super) fn start(config: &Config) -> anyhow::Result<Arc<ServerConfig>> {
    let files = CertificateFiles::of(config);
    if config.tls.cert_file.is_none() && !files.cert.exists() {
        files.create_self_signed().context("could not create a self-signed certificate")?;
    }
    let mut loaded = files.contents();
    let current = Arc::new(CurrentCertificate(RwLock::new(Arc::new(files.load()?))));
    let mut tls = ServerConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(current.clone());
    tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];

    // Renewal hooks commonly send SIGHUP, which would otherwise end the process.
    let mut hangup = signal(SignalKind::hangup())?;
    actix_web::rt::spawn(async move {
        loop {
            let _ = tokio::time::timeout(RELOAD_CHECK, hangup.recv()).await;
            let found = files.contents();
            if found == loaded {
                continue;
            }
            loaded = found;
            match files.load() {
                Ok(renewed) => {
                    *current.0.write() = Arc::new(renewed);
                    tracing::info!("certificate reloaded");
                }
                Err(error) => {
                    tracing::warn!(error = format!("{error:#}"), "keeping the old certificate")
                }
            }
        }
    });
    Ok(Arc::new(tls))
}

/// The system's roots, and those of `webhook.extra_ca_file`.
pub fn webhook_roots(config: &Config) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if let Some(path) = &config.webhook.extra_ca_file {
        for certificate in read_certificates(path).context("webhook.extra_ca_file")? {
            roots.add(certificate).context("webhook.extra_ca_file")?;
        }
    }
    Ok(roots)
}

fn read_certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let pem: Vec<u8> =
        fs::read(path).with_context(|| format!("could not read {}", path.display()))?;
    let (text, ..) = encoding_rs::UTF_8.decode(&pem);
    let certificates =
        CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>()?;
    ensure!(!certificates.is_empty(), "no PEM certificate in {}", path.display());
    Ok(certificates)
}

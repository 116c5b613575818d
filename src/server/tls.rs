//! Certificates: the server's own, which reloads when its files change, and those it trusts.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use cordon_actors::{Metrics, crypto_provider};
use cordon_store::{CERT_FILE, KEY_FILE, write_private};
use jiff::{SignedDuration, Timestamp};
use parking_lot::RwLock;
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{RootCertStore, ServerConfig};
use tokio::signal::unix::{Signal, SignalKind, signal};
use yasna::tags::TAG_UTCTIME;
use yasna::{ASN1Result, BERReader, Tag};

use crate::config::Config;

const RELOAD_CHECK: Duration = Duration::from_secs(2);
const REMINDER_INTERVAL: Duration = Duration::from_secs(24 * 3600);
const RENEWAL_TIME: SignedDuration = SignedDuration::from_hours(14 * 24);

/// A chain and the key that belongs to it.
#[derive(Debug)]
pub struct Certificate {
    pub signer: Arc<CertifiedKey>,
    not_before: Timestamp,
    pub not_after: Timestamp,
}

impl Certificate {
    pub fn require_current(&self, now: Timestamp) -> anyhow::Result<()> {
        ensure!(now <= self.not_after, "it expired at {}", self.not_after);
        ensure!(now >= self.not_before, "it is not valid until {}", self.not_before);
        Ok(())
    }

    /// In its last two weeks, or the last quarter of a short life.
    pub fn is_due_for_renewal(&self, now: Timestamp) -> bool {
        let life = self.not_after.duration_since(self.not_before);
        self.not_after.duration_since(now) < RENEWAL_TIME.min(life / 4)
    }
}

type Contents = [Option<Vec<u8>>; 2];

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
    pub fn load(&self) -> anyhow::Result<Certificate> {
        let chain = Self::read_chain(&self.cert).context("tls.cert_file")?;
        let [not_before, not_after] = (chain.first().and_then(|leaf| validity(leaf)))
            .with_context(|| format!("tls.cert_file: {} is damaged", self.cert.display()))?;
        let pem = read_text(&self.key).context("tls.key_file")?;
        // The parser's own error may quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok().with_context(|| {
            format!("tls.key_file: no unencrypted PEM private key in {}", self.key.display())
        })?;
        let signer = match CertifiedKey::from_der(chain, key, &crypto_provider()) {
            Err(rustls::Error::InconsistentKeys(_)) => {
                bail!("tls.key_file: the key does not match the first certificate in tls.cert_file")
            }
            other => other.context("tls.key_file: the key cannot be used with tls.cert_file")?,
        };
        Ok(Certificate { signer: Arc::new(signer), not_before, not_after })
    }

    /// Every certificate in a PEM file, which must hold at least one.
    pub fn read_chain(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
        let (pem, shown) = (read_text(path)?, path.display());
        let chain = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
        let chain = chain.ok().with_context(|| format!("{shown} is cut short or damaged"))?;
        ensure!(!chain.is_empty(), "no PEM certificate in {shown}");
        Ok(chain)
    }

    /// Contents rather than times, since a renewal may swap a link or keep the old time.
    fn contents(&self) -> Contents {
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
struct CurrentCertificate(RwLock<Certificate>);

impl ResolvesServerCert for CurrentCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(Arc::clone(&self.0.read().signer))
    }
}

pub(super) fn start(config: &Config) -> anyhow::Result<Arc<ServerConfig>> {
    let files = CertificateFiles::of(config);
    if config.tls.cert_file.is_none() && !files.cert.exists() {
        files.create_self_signed().context("could not create a self-signed certificate")?;
    }
    let seen = files.contents();
    // An expired certificate does not stop the start: accepted scans and webhooks need none.
    let certificate = files.load()?;
    Metrics::set_certificate_expiry(certificate.not_after.as_second());
    let current = Arc::new(CurrentCertificate(RwLock::new(certificate)));
    let mut tls = ServerConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(current.clone());
    tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];

    // Renewal hooks commonly send SIGHUP, which would otherwise end the process.
    let hangup = signal(SignalKind::hangup())?;
    // It reads files, which the actors' thread must not wait for.
    actix_rt::Arbiter::new().spawn(watch(files, seen, current, hangup));
    Ok(Arc::new(tls))
}

async fn watch(
    files: CertificateFiles,
    mut seen: Contents,
    current: Arc<CurrentCertificate>,
    mut hangup: Signal,
) {
    let mut next_reminder = Instant::now();
    // A renewal that was refused is tried at every check, since it may only be early.
    let mut refusal = None;
    loop {
        if Instant::now() >= next_reminder && current.0.read().is_due_for_renewal(Timestamp::now())
        {
            next_reminder = Instant::now() + REMINDER_INTERVAL;
            let expires_at = current.0.read().not_after;
            tracing::warn!(%expires_at, "the certificate needs renewing");
        }
        let _ = tokio::time::timeout(RELOAD_CHECK, hangup.recv()).await;
        let found = files.contents();
        let has_changed = found != seen;
        if !has_changed && refusal.is_none() {
            continue;
        }
        seen = found;
        match files.load().and_then(|new| new.require_current(Timestamp::now()).map(|()| new)) {
            Ok(renewed) => {
                let expires_at = renewed.not_after;
                Metrics::set_certificate_expiry(expires_at.as_second());
                (*current.0.write(), refusal) = (renewed, None);
                tracing::info!(%expires_at, "certificate reloaded");
            }
            Err(error) => {
                let error = format!("{error:#}");
                if has_changed || refusal.as_ref() != Some(&error) {
                    tracing::warn!(error, "keeping the old certificate");
                }
                refusal = Some(error);
            }
        }
    }
}

/// The system's roots, and those of `webhook.extra_ca_file`.
/// The system's, and those in the file that the setting `key` names.
pub fn trusted_roots(key: &'static str, extra: Option<&Path>) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if let Some(path) = extra {
        for certificate in CertificateFiles::read_chain(path).context(key)? {
            roots.add(certificate).context(key)?;
        }
    }
    Ok(roots)
}

/// Follows a byte-order mark, as Windows tools write.
fn read_text(path: &Path) -> anyhow::Result<String> {
    let bytes = fs::read(path).with_context(|| format!("could not read {}", path.display()))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// A certificate's first and last moments, by the layout in RFC 5280, section 4.1.
fn validity(certificate: &[u8]) -> Option<[Timestamp; 2]> {
    let fields = |der: &[u8]| {
        yasna::parse_der(der, |reader| reader.collect_sequence_of(|field| field.read_der())).ok()
    };
    let signed = fields(fields(certificate)?.first()?)?;
    let first = yasna::parse_der(signed.first()?, |field| field.read_tagged_der()).ok()?.tag();
    // After the optional version come the serial number, the algorithm and the issuer.
    let moments = fields(signed.get(3 + usize::from(first == Tag::context(0)))?)?;
    let moment = |index: usize| {
        let secs = yasna::parse_der(moments.get(index)?, read_unix_secs).ok()?;
        // The end of the year 9999, which stands for "never", is just past jiff's range.
        Timestamp::from_second(secs.min(Timestamp::MAX.as_second())).ok()
    };
    Some([moment(0)?, moment(1)?])
}

fn read_unix_secs(reader: BERReader<'_, '_>) -> ASN1Result<i64> {
    Ok(match reader.lookahead_tag()? {
        TAG_UTCTIME => reader.read_utctime()?.datetime().unix_timestamp(),
        _ => reader.read_generalized_time()?.datetime().unix_timestamp(),
    })
}

//! Checks of the server's certificate.

use cordon_engines::Diagnosis;
use jiff::Timestamp;
use rustls::client::verify_server_name;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::ParsedCertificate;
use url::Url;

use crate::config::Config;
use crate::server::CertificateFiles;

const SUBJECT: &str = "certificate";
const RENEW: &str = "renew it; a running server loads the new files within seconds";

pub(super) fn check(config: &Config) -> Vec<Diagnosis> {
    let files = CertificateFiles::of(config);
    let is_own = config.tls.cert_file.is_none();
    if is_own && matches!(files.cert.try_exists(), Ok(false)) {
        return vec![Diagnosis::ok(SUBJECT, "a self-signed one will be made at the first start")];
    }
    let shown = files.cert.display();
    let certificate = match files.load() {
        Ok(certificate) => certificate,
        Err(error) => {
            let fix: String = match is_own {
                true => format!("run this as the server's user, or delete {shown} and restart"),
                false => "put the PEM chain in tls.cert_file, the server's own certificate first, \
                          and its unencrypted key in tls.key_file, both readable by the server"
                    .into(),
            };
            return vec![Diagnosis::fault(SUBJECT, format!("{error:#}"), fix)];
        }
    };
    let now = Timestamp::now();
    let mut checks = vec![match certificate.require_current(now) {
        Err(error) => Diagnosis::fault(SUBJECT, format!("{shown}: {error}"), RENEW),
        Ok(()) if is_own => Diagnosis::ok(SUBJECT, format!("{shown}, self-signed")),
        Ok(()) if certificate.is_due_for_renewal(now) => Diagnosis::warning(
            SUBJECT,
            format!("{shown} expires at {}", certificate.not_after),
            RENEW,
        ),
        Ok(()) => {
            let until = certificate.not_after;
            Diagnosis::ok(SUBJECT, format!("{shown} matches its key, and is valid until {until}"))
        }
    }];
    // Behind a proxy, clients meet the proxy's certificate.
    if config.server.trusted_proxies.is_empty()
        && let Some(leaf) = certificate.signer.cert.first()
    {
        let urls =
            [("base_url", &config.server.base_url), ("upload_url", &config.server.upload_url)];
        checks
            .extend(urls.into_iter().filter_map(|(key, url)| check_name(leaf, key, url.as_ref()?)));
    }
    checks
}

fn check_name(leaf: &CertificateDer<'_>, key: &str, url: &str) -> Option<Diagnosis> {
    let url = Url::parse(url).ok()?;
    let host = url.host_str()?.trim_matches(['[', ']']);
    let (parsed, name) =
        (ParsedCertificate::try_from(leaf).ok()?, ServerName::try_from(host).ok()?);
    verify_server_name(&parsed, &name).err()?;
    Some(Diagnosis::warning(
        SUBJECT,
        format!("it is not valid for {host}, the host in server.{key}"),
        format!("set tls.cert_file and tls.key_file to a certificate for {host}"),
    ))
}

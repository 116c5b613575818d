//! `cordon doctor`. It changes nothing and takes no lock, so it can run beside a server.

mod certificate;
mod decoders;
mod host;

use std::io::ErrorKind;
use std::net::TcpListener;
use std::path::Path;
use std::process::ExitCode;

use console::style;
use cordon_actors::probe_bucket;
use cordon_engines::{Condition, Diagnosis, MemoryBudget, NsfwEngine, VirusEngine};
use serde_json::Value;

use super::client::Client;
use super::health::readiness;
use super::output::{counted, printable, say, shown};
use crate::config::Config;
use crate::server::{CertificateFiles, bucket_network};

const LABEL_WIDTH: usize = 9;

#[derive(Default)]
struct Findings {
    faults: usize,
    warnings: usize,
}

pub fn run(file: Option<&Path>) -> anyhow::Result<ExitCode> {
    let mut findings = Findings::default();
    match Config::load(file) {
        Ok(config) => {
            let source = Config::file(file)
                .map_or_else(|| "the defaults".into(), |path| path.display().to_string());
            findings
                .show([Diagnosis::ok("configuration", format!("{source} and the environment"))])?;
            findings.show(host::check_data_dir(&config))?;
            findings.show(certificate::check(&config))?;
            findings.show(check_webhook_roots(&config))?;
            let memory = MemoryBudget::new(config.limits.memory_bytes);
            findings.show(host::check_memory_limit(&config))?;
            findings.show(VirusEngine::diagnose(&config.virus, &config.data_dir, &memory))?;
            findings.show(super::signatures::diagnose(&config)?)?;
            findings.show(NsfwEngine::diagnose(&config.nsfw, &config.data_dir))?;
            findings.show(decoders::check(&config)?)?;
            findings.show(check_buckets(&config))?;
            findings.show(check_server(&config)?)?;
        }
        Err(error) => {
            let fix =
                "correct it, and run this again; `cordon config --example` lists the settings";
            findings.show([Diagnosis::fault("configuration", format!("{error:#}"), fix)])?;
            findings.show(decoders::check_installed())?;
        }
    }
    let Findings { faults, warnings } = findings;
    say(format!("\n{}, {}.", counted(faults, "fault"), counted(warnings, "warning")))?;
    Ok(if faults == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Findings {
    fn show(&mut self, checks: impl IntoIterator<Item = Diagnosis>) -> anyhow::Result<()> {
        for Diagnosis { subject, outcome } in checks {
            let (label, detail, fix) = match outcome {
                Condition::Ok(detail) => (style("ok").green(), detail, None),
                Condition::Warning { problem, fix } => {
                    self.warnings += 1;
                    (style("warning").yellow().bold(), problem, Some(fix))
                }
                Condition::Fault { problem, fix } => {
                    self.faults += 1;
                    (style("FAULT").red().bold(), problem, Some(fix))
                }
            };
            say(format!("{label:LABEL_WIDTH$}{}: {}", printable(&subject), printable(&detail)))?;
            if let Some(fix) = fix {
                say(format!("{:LABEL_WIDTH$}fix: {}", "", printable(&fix)))?;
            }
        }
        Ok(())
    }
}

fn check_webhook_roots(config: &Config) -> Option<Diagnosis> {
    match &config.webhook.extra_ca_file {
        Some(path) => CertificateFiles::read_chain(path).err().map(|error| {
            let fix = "name a readable file of PEM certificates, or unset it";
            Diagnosis::fault("webhook.extra_ca_file", format!("{error:#}"), fix)
        }),
        None => rustls_native_certs::load_native_certs().certs.is_empty().then(|| {
            let problem = "this system trusts no certificate authority, so none can be delivered";
            Diagnosis::fault("webhooks", problem, "install the ca-certificates package")
        }),
    }
}

fn check_buckets(config: &Config) -> Vec<Diagnosis> {
    let probe = async {
        let mut checks = Vec::new();
        for (name, bucket) in &config.buckets {
            checks.extend(
                probe_bucket(name, &bucket.address()?, bucket.tag, &bucket_network(config)?).await,
            );
        }
        anyhow::Ok(checks)
    };
    actix_rt::System::new().block_on(probe).unwrap_or_else(|error| {
        vec![Diagnosis::fault("buckets", format!("{error:#}"), "correct that setting")]
    })
}

fn check_server(config: &Config) -> anyhow::Result<Vec<Diagnosis>> {
    let (subject, address) = ("server", config.server.listen);
    // Asking comes before binding, which could take the port from a server that is starting.
    let client = Client::local_unverified(config)?;
    let Ok(reply) = readiness(&client) else {
        let problem = |error| format!("cannot listen on {address}: {error}");
        return Ok(vec![match TcpListener::bind(address) {
            Ok(_) => Diagnosis::ok(subject, format!("not running, and {address} is free")),
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                let fix = "stop the program that has the port, or change server.listen";
                Diagnosis::fault(subject, problem(error), fix)
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                let fix = "grant the server CAP_NET_BIND_SERVICE, or use a port above 1023";
                Diagnosis::warning(subject, problem(error), fix)
            }
            Err(error) => Diagnosis::fault(
                subject,
                problem(error),
                "set server.listen to an address of this host",
            ),
        }]);
    };
    let mut checks = vec![Diagnosis::ok(subject, format!("running at {}", client.base_url))];
    checks
        .extend(["virus", "nsfw"].map(|name| check_running_engine(name, &reply["engines"][name])));
    Ok(checks)
}

fn check_running_engine(name: &str, engine: &Value) -> Diagnosis {
    let (subject, reason) = (format!("the server's {name} engine"), shown(&engine["reason"]));
    let fix = "see the lines above, and the server's log; it recovers with no restart";
    match engine["state"].as_str() {
        Some("ready") if engine["test_signatures"] == true => Diagnosis::warning(
            subject,
            "it runs on test signatures, which find no real malware",
            "restart it with virus.test_signatures = \"never\" and the official signatures",
        ),
        Some("ready") if engine["reason"].is_null() => {
            Diagnosis::ok(subject, format!("ready, with {}", shown(&engine["version"])))
        }
        Some("ready") => Diagnosis::warning(subject, reason, fix),
        Some("starting") => Diagnosis::warning(subject, reason, "wait for it to finish starting"),
        _ => Diagnosis::fault(subject, reason, fix),
    }
}

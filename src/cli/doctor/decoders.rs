//! Checks of the sandbox, and of the helper programs inside it.

use std::path::Path;

use cordon_engines::{
    Decoders, Diagnosis, HelperTest, MissingHelper, Sandbox, WalkLimits, missing_helpers,
    readable_paths,
};

use crate::config::Config;
use crate::server;

const SANDBOX: &str = "sandbox";

pub(super) fn check(config: &Config) -> anyhow::Result<Vec<Diagnosis>> {
    let scratch = tempfile::tempdir()?;
    // The operator's limits might refuse even the samples, and "required" would refuse to report.
    let sandbox = if config.limits.sandbox == Sandbox::Off { Sandbox::Off } else { Sandbox::Auto };
    let decoders =
        server::decoders(&WalkLimits { sandbox, ..WalkLimits::default() }, scratch.path().into())?;
    let mut checks = vec![check_sandbox(config.limits.sandbox, &decoders)];
    checks.extend(
        [Some(&config.data_dir), config.tls.key_file.as_ref()]
            .into_iter()
            .flatten()
            .filter_map(|path| check_hidden(path)),
    );
    let missing = missing_helpers();
    let proofs =
        decoders.test_helpers().into_iter().filter(|proof| !missing.contains(&proof.helper));
    let faults: Vec<Diagnosis> =
        check_installed().into_iter().chain(proofs.filter_map(check_helper_test)).collect();
    if faults.is_empty() {
        checks.push(Diagnosis::ok("helper programs", "all installed, and each has read a sample"));
    }
    checks.extend(faults);
    Ok(checks)
}

pub(super) fn check_installed() -> Vec<Diagnosis> {
    let fault = |MissingHelper { program, needed_for, package }| {
        let problem = format!("it is not installed, and is needed for {needed_for}");
        Diagnosis::fault(program, problem, format!("install the {package} package"))
    };
    missing_helpers().into_iter().map(fault).collect()
}

fn check_sandbox(wanted: Sandbox, decoders: &Decoders) -> Diagnosis {
    let fix = "use Linux 5.13 or later with Landlock enabled, and let a container call it";
    match (wanted, decoders.confinement().map(|confinement| confinement.lacks())) {
        (_, Err(error)) => {
            Diagnosis::fault(SANDBOX, error.to_string(), "check that this program can start itself")
        }
        (Sandbox::Off, _) => Diagnosis::warning(
            SANDBOX,
            "it is off, so decoders have all of the server's rights",
            "unset limits.sandbox",
        ),
        (_, Ok(None)) => Diagnosis::ok(
            SANDBOX,
            "Landlock and seccomp are in force, and decoders have no capabilities",
        ),
        (Sandbox::Required, Ok(Some(lacks))) => Diagnosis::fault(SANDBOX, lacks, fix),
        (Sandbox::Auto, Ok(Some(lacks))) => Diagnosis::warning(SANDBOX, lacks, fix),
    }
}

fn check_hidden(secret: &Path) -> Option<Diagnosis> {
    let secret = secret.canonicalize().ok()?;
    let open = readable_paths()
        .iter()
        .filter_map(|path| path.canonicalize().ok())
        .find(|readable| secret.starts_with(readable))?;
    let problem = format!(
        "decoders can read {}, since it lies among programs and libraries",
        secret.display()
    );
    Some(Diagnosis::warning(SANDBOX, problem, format!("move it out of {}", open.display())))
}

fn check_helper_test(HelperTest { kind, helper, failure }: HelperTest) -> Option<Diagnosis> {
    // Debian 13 and Ubuntu 24.04 package libheif's decoders apart from it.
    let fix = match kind {
        "HEIC" => "install the libheif-plugin-libde265 package, or upgrade libheif".into(),
        "AVIF" => "install the libheif-plugin-dav1d package, or upgrade libheif".into(),
        _ => format!(
            "reinstall the {} package; a copy from elsewhere needs its libraries in the lib folder beside its bin",
            helper.package
        ),
    };
    Some(Diagnosis::fault(helper.program, format!("it fails on {kind}: {}", failure?), fix))
}

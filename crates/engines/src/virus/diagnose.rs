//! Checks the virus engine's surroundings without starting it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, SystemTime};

use cordon_memory::MemoryBudget;
use rustix::fs::Access;

use super::connection::Address;
use super::external::examine;
use super::memory::{check_budget, estimate_bytes};
use super::probe::ProbeFailure;
use super::process::{CLAMD, FRESHCLAM, Program};
use super::protocol::TickTimeout;
use super::settings::{TestSignatures, VirusSettings};
use super::signatures::{self, SignatureSet};
use super::temp_space::Space;
use crate::Diagnosis;

const DAY_SECS: u64 = 86_400;
const STALE_DAYS: u64 = 7;
const EXTERNAL_TIMEOUT: Duration = Duration::from_secs(5);
/// An upload of the default largest size, and the most that clamd unpacks from it.
const AMPLE_TEMP_BYTES: u64 = 3 << 30;
const OFFICIAL_LOADED_BYTES: u64 = 1300 << 20;
const SAFE_CONFIG: &str = "use the clamd.conf in docs/engines.md, and restart that clamd";

pub(super) fn diagnose(
    settings: &VirusSettings,
    data_dir: &Path,
    memory: &MemoryBudget,
) -> Vec<Diagnosis> {
    let addresses = match settings.validate().and_then(|()| settings.addresses()) {
        Ok(addresses) => addresses,
        Err(problem) => {
            return vec![Diagnosis::fault("virus settings", problem, "correct that setting")];
        }
    };
    if !addresses.is_empty() {
        return addresses.iter().map(check_external).collect();
    }
    let mut checks = vec![check_program(CLAMD)];
    checks.extend(settings.runs_freshclam().then(|| check_program(FRESHCLAM)));
    checks.push(check_temp_dir(&settings.temp_dir));
    checks.push(check_signatures(settings, &settings.database_dir(data_dir)));
    checks.push(check_budget(memory, clamd_bytes(settings, &settings.database_dir(data_dir))));
    checks
}

/// With the official signatures, if they have yet to be downloaded.
fn clamd_bytes(settings: &VirusSettings, database_dir: &Path) -> u64 {
    let mut files = signatures::list(database_dir).unwrap_or_default();
    files
        .retain(|file| !(settings.test_signatures == TestSignatures::Always && file.is_official()));
    let is_to_come = settings.runs_freshclam() && !signatures::has_official(&files);
    let loaded = estimate_bytes(&files) + if is_to_come { OFFICIAL_LOADED_BYTES } else { 0 };
    loaded + SignatureSet { files, with_test_signatures: false }.copy_bytes(&settings.temp_dir)
}

fn check_external(address: &Address) -> Diagnosis {
    let subject = format!("clamd at {address}");
    let timeout = TickTimeout::new(EXTERNAL_TIMEOUT);
    match examine(address, &|| timeout.tick()) {
        Err(ProbeFailure::Exchange(fault)) => {
            Diagnosis::fault(subject, fault.to_string(), "start it, or correct virus.clamd")
        }
        Err(unfit) => Diagnosis::fault(subject, unfit.to_string(), SAFE_CONFIG),
        Ok(found) => match found.size_limit.warning() {
            Some(problem) => Diagnosis::warning(subject, problem, SAFE_CONFIG),
            None => check_age(
                subject,
                found.version.text,
                found.version.built_at,
                "run freshclam for that clamd",
            ),
        },
    }
}

fn check_program(program: Program) -> Diagnosis {
    match program.find() {
        Ok(path) => Diagnosis::ok(program.name, path.display().to_string()),
        Err(_) => Diagnosis::fault(
            program.name,
            "it is not installed",
            format!("install the {} package", program.package),
        ),
    }
}

fn check_temp_dir(temp_dir: &Path) -> Diagnosis {
    let (subject, shown) = ("virus.temp_dir", temp_dir.display());
    let access = rustix::fs::access(temp_dir, Access::WRITE_OK | Access::EXEC_OK);
    let fix = "free some space, or choose a folder with 3 GiB or more";
    match access.map_err(io::Error::from).and_then(|()| Space::of(temp_dir)) {
        Ok(space) if space.is_short() => Diagnosis::fault(subject, format!("{shown} is full"), fix),
        Ok(Space { bytes, .. }) if bytes < AMPLE_TEMP_BYTES => {
            let free = bytes >> 20;
            let problem = format!("{shown} has {free} MiB free; a file that needs more will fail");
            Diagnosis::warning(subject, problem, fix)
        }
        Ok(_) => Diagnosis::ok(subject, format!("{shown} is writable")),
        Err(error) => Diagnosis::fault(
            subject,
            format!("cannot write in {shown}: {error}"),
            "choose a writable folder",
        ),
    }
}

fn check_signatures(settings: &VirusSettings, database_dir: &Path) -> Diagnosis {
    let (subject, shown) = ("signatures", database_dir.display());
    let files = match signatures::list(database_dir) {
        Ok(files) => files,
        Err(error) => {
            return Diagnosis::fault(
                subject,
                format!("cannot read {shown}: {error}"),
                "correct virus.database_dir",
            );
        }
    };
    let fetch = format!("let virus.update fetch them, or put main.cvd and daily.cvd in {shown}");
    let daily =
        signatures::find_official(&files, "daily").filter(|_| signatures::has_official(&files));
    match (settings.test_signatures, daily) {
        (TestSignatures::Always, _) => Diagnosis::warning(
            subject,
            "the test signatures find no real malware",
            "unset virus.test_signatures",
        ),
        (_, Some(daily)) => match read_header(&daily.path) {
            Some((number, built_at)) => {
                check_age(subject.into(), format!("daily {number}"), Some(built_at), &fetch)
            }
            None => Diagnosis::fault(
                subject,
                format!("{} is damaged", daily.path.display()),
                format!("delete it, and {fetch}"),
            ),
        },
        (_, None) if settings.update => {
            let fix = "start the server, which downloads them; set virus.mirror if ClamAV's cannot be reached";
            Diagnosis::warning(subject, format!("{shown} has no official signatures yet"), fix)
        }
        (TestSignatures::Never, None) if files.is_empty() => {
            Diagnosis::fault(subject, format!("{shown} holds none"), fetch)
        }
        (_, None) => {
            Diagnosis::warning(subject, format!("{shown} has no official signatures"), fetch)
        }
    }
}

fn check_age(
    subject: String,
    version: String,
    built_at: Option<SystemTime>,
    fix: &str,
) -> Diagnosis {
    match built_at.map(|time| time.elapsed().unwrap_or_default().as_secs() / DAY_SECS) {
        None => {
            Diagnosis::warning(subject, format!("{version} reports no official signatures"), fix)
        }
        Some(days) if days >= STALE_DAYS => {
            Diagnosis::warning(subject, format!("{version} is {days} days old"), fix)
        }
        Some(days) => Diagnosis::ok(subject, format!("{version}, {days} days old")),
    }
}

/// A database starts with `ClamAV-VDB:date:number:...`, whose ninth field is a Unix time.
fn read_header(path: &Path) -> Option<(u64, SystemTime)> {
    let mut header = [0; 512];
    File::open(path).ok()?.read_exact(&mut header).ok()?;
    let mut fields = str::from_utf8(&header).ok()?.strip_prefix("ClamAV-VDB:")?.split(':');
    let number = fields.nth(1)?.parse().ok()?;
    let built_at_secs = fields.nth(5)?.trim().parse().ok()?;
    Some((number, SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(built_at_secs))?))
}

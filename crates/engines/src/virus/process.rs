//! A ClamAV program as a child that cannot outlive Cordon.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, PipeReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal};

use super::scratch::Scratch;
use crate::background;

/// Ordinary users' PATH lacks these.
const SYSTEM_FOLDERS: [&str; 4] = ["/usr/local/sbin", "/usr/sbin", "/usr/local/bin", "/usr/bin"];
const INHERITED_VARIABLES: [&str; 10] = [
    "LD_LIBRARY_PATH",
    "CURL_CA_BUNDLE",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CVD_CERTS_DIR",
    "http_proxy",
    "https_proxy",
    "HTTPS_PROXY",
    "no_proxy",
    "NO_PROXY",
];
const KEPT_COMPLAINTS: usize = 3;
const MAX_COMPLAINT_CHARS: usize = 600;

#[derive(Clone, Copy)]
pub(super) struct Program {
    pub name: &'static str,
    pub package: &'static str,
}

pub(super) const CLAMD: Program = Program { name: "clamd", package: "clamav-daemon" };
pub(super) const FRESHCLAM: Program = Program { name: "freshclam", package: "clamav-freshclam" };

impl Program {
    pub fn find(self) -> io::Result<PathBuf> {
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        let is_program = |path: &PathBuf| {
            path.metadata()
                .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        let folders = std::env::split_paths(&search_path).chain(SYSTEM_FOLDERS.map(PathBuf::from));
        let found = folders.map(|folder| folder.join(self.name)).find(is_program);
        std::path::absolute(found.ok_or_else(|| {
            let Self { name, package } = self;
            io::Error::new(
                io::ErrorKind::NotFound,
                format!("{name} is not installed; install the {package} package"),
            )
        })?)
    }
}

/// Killed, with its own children, when dropped. It also dies with the thread that started it.
pub(super) struct Process {
    child: Child,
    /// Leads the process group, and kills it when its input closes, as it does when Cordon dies.
    /// The parent-death signal is not enough: AppArmor clears it on entering a profile.
    guard: Child,
    complaints: Option<JoinHandle<String>>,
    /// The signatures that it has passed over, by name, with what it said of each.
    pub skipped: Arc<Mutex<HashMap<String, String>>>,
    pub folder: Scratch,
}

impl Process {
    /// Runs the program in the folder and as its owner, with this configuration.
    pub fn spawn(program: Program, folder: Scratch, config: &str) -> io::Result<Self> {
        let config_name = format!("{}.conf", program.name);
        folder.create_file(&config_name)?.write_all(config.as_bytes())?;
        let mut command = command(&program.find()?, &folder);
        let (output, output_end) = io::pipe()?;
        command.arg("--config-file").arg(folder.path().join(config_name));
        command.stdin(Stdio::null()).stdout(output_end.try_clone()?).stderr(output_end);
        let skipped = Arc::new(Mutex::default());
        let noted = skipped.clone();
        let complaints = background::spawn("clamav-output", move || {
            collect_complaints(program, output, &noted)
        })?;
        let mut guard = Command::new("/bin/sh")
            .args(["-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0"])
            .env_clear()
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        match command.process_group(Pid::from_child(&guard).as_raw_pid()).spawn() {
            Ok(child) => Ok(Self { child, guard, complaints: Some(complaints), skipped, folder }),
            Err(error) => {
                let _ = guard.wait();
                Err(io::Error::new(error.kind(), format!("cannot run {}: {error}", program.name)))
            }
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Changes while the program computes.
    pub fn cpu_ticks(&self) -> Option<u64> {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.child.id())).ok()?;
        let user_and_system = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
        user_and_system.map(|ticks| ticks.parse::<u64>().ok()).sum()
    }

    /// Ends the program, and gives the errors that it printed.
    pub fn finish(&mut self) -> String {
        let Some(complaints) = self.complaints.take() else { return String::new() };
        // The guard is not yet reaped, so its number still names this group and no other.
        let _ = rustix::process::kill_process_group(Pid::from_child(&self.guard), Signal::KILL);
        let _ = self.child.kill();
        let _ = self.child.wait();
        let _ = self.guard.wait();
        complaints.join().unwrap_or_default()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.finish();
    }
}

fn command(path: &Path, folder: &Scratch) -> Command {
    let mut command = Command::new(path);
    // Cordon's own environment may hold the admin token.
    command.env_clear().env("TZ", "UTC").env("TMPDIR", folder.path()).current_dir("/");
    // Otherwise glibc raises this by itself, and keeps the buffers of large files for good.
    command.env("MALLOC_MMAP_THRESHOLD_", "1048576");
    command
        .envs(INHERITED_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    // Left to the program, the change of user would clear the parent-death signal.
    if let Some(user) = folder.owner() {
        command.uid(user.uid).gid(user.gid);
    }
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe {
        command
            .pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?));
    }
    command
}

/// The first complaints name the cause; later ones only repeat that it failed.
fn collect_complaints(
    program: Program,
    output: PipeReader,
    skipped: &Mutex<HashMap<String, String>>,
) -> String {
    let mut complaints = Vec::new();
    for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        let line = hide_credentials(line.trim());
        tracing::debug!(program = program.name, "{}", line.escape_debug());
        let has = |marks: &[&str]| marks.iter().any(|mark| line.contains(mark));
        let is_vital = has(&[
            "cool-down",
            "error code 4",
            "OUTDATED",
            "Recommended version",
            "Can't load ",
            " at line ",
        ]);
        let is_kept = is_vital
            || (has(&["ERROR", "Error", "Download failed"]) && complaints.len() < KEPT_COMPLAINTS);
        let line: String =
            line.chars().filter(|letter| !letter.is_control()).take(MAX_COMPLAINT_CHARS).collect();
        if let Some((_, rest)) = line.split_once("ignature for ") {
            let name =
                rest.split([' ', ',']).next().unwrap_or_default().trim_end_matches(".UNOFFICIAL");
            skipped.lock().insert(name.into(), line.trim_start_matches("LibClamAV debug: ").into());
        }
        if is_kept && !line.contains("debug: ") && !complaints.contains(&line) {
            complaints.push(line);
        }
    }
    complaints.join("; ")
}

/// freshclam prints its mirror's URL, password included.
fn hide_credentials(line: &str) -> String {
    let hide = |word: &str| match (word.split_once("://"), word.rsplit_once('@')) {
        (Some((scheme, _)), Some((_, host))) => format!("{scheme}://{host}"),
        _ => word.to_owned(),
    };
    line.split(' ').map(hide).collect::<Vec<_>>().join(" ")
}

//! One decoder process, which ends with its handle.

use std::env;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};

use super::WorkerCommand;
use crate::scratch;

/// How long a read blocks before cancellation and the time limit are looked at.
const TICK: Duration = Duration::from_millis(20);

/// The rest of the server's environment may hold secrets.
const INHERITED_VARIABLES: [&str; 2] = ["PATH", "LD_LIBRARY_PATH"];

pub(super) struct Process {
    pub socket: UnixStream,
    child: Child,
    scratch_dir: PathBuf,
    status: Option<ExitStatus>,
}

impl Process {
    pub fn start(command: &WorkerCommand, scratch_dir: &Path) -> io::Result<Self> {
        let (socket, childs_end) = UnixStream::pair()?;
        socket.set_read_timeout(Some(TICK))?;
        let inherited = INHERITED_VARIABLES.map(|name| Some((name, env::var_os(name)?)));
        let child = Command::new(&command.program)
            .args(&command.args)
            .env_clear()
            .envs(inherited.into_iter().flatten())
            // libarchive converts member names to the locale's encoding, and fails where it cannot.
            .env("LC_ALL", "C.UTF-8")
            .stdin(OwnedFd::from(childs_end))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // One signal then reaches its helpers too, and a terminal's Ctrl-C reaches neither.
            .process_group(0)
            .spawn()?;
        Ok(Self { socket, child, scratch_dir: scratch_dir.into(), status: None })
    }

    pub fn id(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Kills it and its helpers. One that was already exiting keeps its own status.
    pub fn end(&mut self) -> io::Result<ExitStatus> {
        if let Some(status) = self.status {
            return Ok(status);
        }
        // The child has not been reaped, so its id cannot have passed to another process.
        let _ = kill_process_group(self.id(), Signal::KILL);
        let status = self.child.wait()?;
        self.status = Some(status);
        scratch::remove_folder(&self.scratch_dir, self.child.id());
        Ok(status)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

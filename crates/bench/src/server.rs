//! The server under test, and what `/proc` says about it.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tempfile::TempDir;

use crate::Setup;
use crate::http::Endpoint;

const ADMIN_TOKEN: &str = "bench-admin-token";
/// The unit of times in `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;
const START_LIMIT: Duration = Duration::from_secs(300);

pub struct Server {
    pub dir: TempDir,
    port: u16,
    command: Command,
    process: Option<Child>,
}

impl Server {
    /// Every setting is the default, but for those that keep the run on this machine.
    pub fn prepare(setup: &Setup) -> anyhow::Result<Self> {
        let dir = tempfile::Builder::new().prefix("cordon-bench-").tempdir()?;
        let port = free_port()?;
        let mut command = Command::new(fs::canonicalize(&setup.cordon)?);
        command
            .arg("serve")
            .current_dir(dir.path())
            .env("CORDON_SERVER__LISTEN", format!("127.0.0.1:{port}"))
            .env("CORDON_ADMIN__TOKEN", ADMIN_TOKEN)
            .env("CORDON_VIRUS__TEST_SIGNATURES", "always")
            .env("CORDON_VIRUS__UPDATE", "false")
            .env("CORDON_VIRUS__TEMP_DIR", dir.path())
            .env("CORDON_NSFW__MODEL_DIR", fs::canonicalize(&setup.models)?)
            .env("CORDON_NSFW__DOWNLOAD", "false")
            .env("CORDON_WEBHOOK__ALLOW_NETWORKS", "127.0.0.0/8")
            .stdout(Stdio::null())
            .stderr(File::create(dir.path().join("log"))?);
        Ok(Self { dir, port, command, process: None })
    }

    pub fn set(&mut self, variable: &str, value: impl AsRef<std::ffi::OsStr>) {
        self.command.env(variable, value);
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    /// Returns the time from the start of the process until both engines are ready.
    pub async fn start(&mut self) -> anyhow::Result<Duration> {
        let started = Instant::now();
        self.process = Some(self.command.spawn()?);
        loop {
            let probe = async { self.endpoint("")?.connect().await?.get("/readyz").await };
            if probe.await.is_ok_and(|reply| reply.status == 200) {
                return Ok(started.elapsed());
            }
            let running =
                self.process.as_mut().is_some_and(|process| matches!(process.try_wait(), Ok(None)));
            ensure!(
                running && started.elapsed() < START_LIMIT,
                "the server did not start:\n{}",
                self.log_tail()
            );
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    pub fn stop(&mut self, signal: Signal) -> anyhow::Result<()> {
        if let Some(mut process) = self.process.take() {
            ensure!(
                process.try_wait()?.is_none(),
                "the server had exited by itself:\n{}",
                self.log_tail()
            );
            send(process.id(), signal);
            process.wait()?;
        }
        Ok(())
    }

    fn log_tail(&self) -> String {
        let log = fs::read_to_string(self.dir.path().join("log")).unwrap_or_default();
        log.lines().rev().take(10).collect::<Vec<&str>>().join("\n")
    }

    pub fn endpoint(&self, headers: &str) -> anyhow::Result<Endpoint> {
        Endpoint::new(self.port, &self.data_dir().join("tls/cert.pem"), headers)
    }

    pub fn admin(&self) -> anyhow::Result<Endpoint> {
        self.endpoint(&format!("authorization: Bearer {ADMIN_TOKEN}\r\n"))
    }

    pub async fn new_account(&self) -> anyhow::Result<Endpoint> {
        let request = json!({"name": "load", "plan": "pro"});
        let created =
            self.admin()?.connect().await?.send_json("POST", "/admin/accounts", &request).await?;
        self.endpoint(&format!("x-api-key: {}\r\n", created.field("api_key")?))
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().map_or(0, Child::id)
    }

    /// Every process below the server's.
    pub fn descendants(&self) -> Vec<u32> {
        let (mut found, mut next) = (vec![self.pid()], 0);
        while let Some(pid) = found.get(next) {
            let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
            let lists =
                threads.filter_map(|task| fs::read_to_string(task.path().join("children")).ok());
            let children = lists.collect::<Vec<String>>().join(" ");
            found.extend(children.split_whitespace().filter_map(|child| child.parse::<u32>().ok()));
            next += 1;
        }
        found.split_off(1)
    }

    pub fn clamd(&self) -> Option<u32> {
        self.descendants()
            .into_iter()
            .find(|pid| arguments(*pid).first().is_some_and(|program| program.ends_with("/clamd")))
    }

    pub fn clamd_socket(&self) -> anyhow::Result<PathBuf> {
        let config = fs::read_to_string(
            arguments(self.clamd().context("no clamd")?).last().context("no arguments")?,
        )?;
        let socket = config.lines().find_map(|line| line.strip_prefix("LocalSocket "));
        Ok(socket.context("no socket in clamd.conf")?.trim_matches('"').into())
    }

    /// The server's and its decoders', with clamd aside.
    fn own_processes(&self) -> impl Iterator<Item = u32> {
        let is_decoder =
            |pid: &u32| arguments(*pid).iter().any(|argument| argument == "decode-worker");
        std::iter::once(self.pid()).chain(self.descendants().into_iter().filter(is_decoder))
    }

    /// The processor time that the server's own process has taken, without decoders and clamd.
    pub fn processor_seconds(&self) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/stat", self.pid())).unwrap_or_default();
        let after_name = status.rsplit(')').next().unwrap_or_default().split_whitespace();
        let ticks: f64 =
            after_name.skip(11).take(2).filter_map(|ticks| ticks.parse::<f64>().ok()).sum();
        ticks / TICKS_PER_SECOND
    }

    pub fn reset_peak_memory(&self) {
        self.own_processes()
            .for_each(|pid| drop(fs::write(format!("/proc/{pid}/clear_refs"), "5")));
    }

    /// The sum of each process's own peak, which counts shared pages once for each.
    pub fn peak_megabytes(&self) -> f64 {
        self.own_processes().map(|pid| megabytes(pid, "VmHWM:")).sum()
    }

    pub fn own_peak_megabytes(&self) -> f64 {
        megabytes(self.pid(), "VmHWM:")
    }

    pub fn resident_megabytes(&self) -> f64 {
        megabytes(self.pid(), "VmRSS:")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.stop(Signal::TERM);
    }
}

/// Below the range of outgoing ports, so that it is still free after a restart.
pub fn free_port() -> anyhow::Result<u16> {
    let mut ports = (0..1000).map(|_| fastrand::u16(2000..10_000));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).context("no free port")
}

/// Empty for a process that has ended.
pub fn arguments(pid: u32) -> Vec<String> {
    let line = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    line.split_terminator('\0').map(String::from).collect()
}

pub fn send(pid: u32, signal: Signal) {
    if let Some(pid) = i32::try_from(pid).ok().and_then(Pid::from_raw) {
        let _ = kill_process(pid, signal);
    }
}

fn megabytes(pid: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let kibibytes = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse::<f64>().ok());
    kibibytes.unwrap_or(0.0) * 1024.0 / 1e6
}

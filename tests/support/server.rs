use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Client, RECEIVER_CERT, eventually, json, model_dir, text, wait_until};

/// The real binary, with a data directory and a clamd of its own. It is killed when dropped.
pub struct Server {
    pub dir: TempDir,
    pub port: u16,
    /// By setting name, such as `upload.max_bytes`. Changes apply at the next launch.
    pub settings: BTreeMap<String, String>,
    process: Option<Child>,
}

/// An account made through the admin API. It calls the server with its key.
pub struct TestAccount {
    pub id: String,
    pub key: String,
    pub webhook_secret: String,
    client: Client,
}

impl std::ops::Deref for TestAccount {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

/// Below the kernel's range for outgoing connections, so that it is still free after a restart.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let first = 10_000 + (std::process::id() % 40) as u16 * 500;
    let candidates = std::iter::repeat_with(|| first + NEXT.fetch_add(1, Ordering::Relaxed) % 2000);
    candidates.take(2000).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// The `cordon` command, with none of the caller's settings.
pub fn cordon() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cordon"));
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("CORDON_")) {
        command.env_remove(name);
    }
    command.stdin(Stdio::null());
    command
}

impl Server {
    /// With both engines ready.
    pub fn start() -> Self {
        Self::with(&[])
    }

    pub fn with(settings: &[(&str, &str)]) -> Self {
        let mut server = Self::prepare(settings);
        server.launch();
        server.wait_until_ready();
        server
    }

    /// Not launched yet.
    pub fn prepare(settings: &[(&str, &str)]) -> Self {
        let (dir, port) = (TempDir::new().unwrap(), free_port());
        let receiver_ca = dir.path().join("receiver.pem");
        fs::write(&receiver_ca, RECEIVER_CERT.cert.pem()).unwrap();
        let defaults = [
            ("data_dir", dir.path().join("data").display().to_string()),
            ("server.listen", format!("127.0.0.1:{port}")),
            ("virus.test_signatures", "always".into()),
            ("virus.update", "false".into()),
            ("nsfw.model_dir", model_dir().display().to_string()),
            ("nsfw.download", "false".into()),
            ("webhook.allow_networks", "127.0.0.0/8".into()),
            ("transfer.allow_networks", "127.0.0.1".into()),
            ("transfer.extra_ca_file", receiver_ca.display().to_string()),
            ("transfer.retry_delays_secs", "[0, 0]".into()),
            ("webhook.extra_ca_file", receiver_ca.display().to_string()),
        ];
        let chosen = settings.iter().map(|(key, value)| (*key, (*value).to_owned()));
        let settings =
            defaults.into_iter().chain(chosen).map(|(key, value)| (key.to_owned(), value));
        Self { dir, port, settings: settings.collect(), process: None }
    }

    pub fn set(&mut self, key: &str, value: impl ToString) {
        self.settings.insert(key.to_owned(), value.to_string());
    }

    /// `cordon ARGS` with this server's settings.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = cordon();
        command.args(args).current_dir(self.dir.path());
        for (key, value) in &self.settings {
            command.env(format!("CORDON_{}", key.to_uppercase().replace('.', "__")), value);
        }
        command
    }

    /// Returns once it listens; the engines may still be starting.
    pub fn launch(&mut self) {
        self.launch_command(self.command(&["serve"]));
    }

    pub fn launch_command(&mut self, mut command: Command) {
        let launches = self.log().matches("listening").count();
        let append = |name| {
            File::options().create(true).append(true).open(self.dir.path().join(name)).unwrap()
        };
        let mut process =
            command.stdout(append("stdout")).stderr(append("stderr")).spawn().unwrap();
        wait_until("the server to listen", || {
            assert!(process.try_wait().unwrap().is_none(), "the server exited:\n{}", self.log());
            self.log().matches("listening").count() > launches
        });
        self.process = Some(process);
    }

    pub fn wait_until_ready(&self) {
        let client = self.anonymous();
        wait_until("both engines", || client.get("/readyz").status == 200);
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        let mut process = self.process.take().unwrap();
        process.kill().unwrap();
        process.wait().unwrap();
    }

    pub fn terminate(&mut self) -> ExitStatus {
        signal(self.pid(), Signal::TERM);
        self.wait_for_exit()
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        let status =
            eventually("the server to exit", || self.process.as_mut().unwrap().try_wait().unwrap());
        self.process = None;
        status
    }

    pub fn crash_and_restart(&mut self) {
        self.kill();
        self.launch();
        self.wait_until_ready();
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.path().join(&self.settings["data_dir"])
    }

    pub fn ca_file(&self) -> PathBuf {
        self.settings
            .get("tls.cert_file")
            .map_or_else(|| self.data_dir().join("tls/cert.pem"), PathBuf::from)
    }

    pub fn anonymous(&self) -> Client {
        Client::new(&self.url(), &fs::read(self.ca_file()).unwrap())
    }

    pub fn admin_token(&self) -> String {
        let stored =
            || fs::read_to_string(self.data_dir().join("admin-token")).unwrap().trim().to_owned();
        self.settings.get("admin.token").cloned().unwrap_or_else(stored)
    }

    pub fn admin(&self) -> Client {
        self.anonymous().with_header("authorization", &format!("Bearer {}", self.admin_token()))
    }

    pub fn account(&self, plan: &str) -> TestAccount {
        let request = json!({"name": format!("a {plan} account"), "plan": plan});
        let created = self.admin().send_json("POST", "/admin/accounts", &request).expect(201);
        let key = text(&created["api_key"]);
        TestAccount {
            id: text(&created["account_id"]),
            webhook_secret: text(&created["webhook_secret"]),
            client: self.anonymous().with_key(&key),
            key,
        }
    }

    /// Standard error, over all launches.
    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("stderr")).unwrap_or_default()
    }

    /// Standard output, over all launches.
    pub fn printed(&self) -> String {
        fs::read_to_string(self.dir.path().join("stdout")).unwrap_or_default()
    }

    pub fn spooled_files(&self) -> Vec<PathBuf> {
        fs::read_dir(self.data_dir().join("spool"))
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .collect()
    }

    pub fn clamd_pid(&self) -> u32 {
        let is_clamd = |pid: &u32| {
            fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "clamd\n")
        };
        eventually("clamd", || descendants(self.pid()).into_iter().find(is_clamd))
    }

    /// Freezes clamd, which holds every virus scan in flight until the guard is dropped.
    pub fn pause_clamd(&self) -> Paused {
        Paused::new(self.clamd_pid())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!(
                "--- the server's log ends:\n{}",
                lines[lines.len().saturating_sub(30)..].join("\n")
            );
        }
        if self.process.is_some() {
            // Two interrupts skip the drain, but still let it remove its temporary folders.
            for _ in 0..100 {
                signal(self.pid(), Signal::INT);
                std::thread::sleep(std::time::Duration::from_millis(20));
                if self.process.as_mut().unwrap().try_wait().unwrap().is_some() {
                    return;
                }
            }
            self.kill();
        }
    }
}

pub struct Paused(u32);

impl Paused {
    pub fn new(pid: u32) -> Self {
        signal(pid, Signal::STOP);
        Self(pid)
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        signal(self.0, Signal::CONT);
    }
}

/// A process that has already gone is no error.
pub fn signal(pid: u32, signal: Signal) {
    let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
}

pub fn descendants(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: Vec<String> =
        threads.filter_map(|task| fs::read_to_string(task.path().join("children")).ok()).collect();
    let children =
        lists.iter().flat_map(|list| list.split_whitespace()).map(|child| child.parse().unwrap());
    children.flat_map(|child| [vec![child], descendants(child)].concat()).collect()
}

//! Headless Chromium, driven over WebDriver.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use tempfile::TempDir;

use crate::support::*;

const ELEMENT_KEY: &str = "element-6066-11e4-a52e-4f735466cecf";
pub const ENTER: &str = "\u{e007}";

pub struct Browser {
    driver: Child,
    client: Client,
    session: String,
    _profile: TempDir,
}

fn on_path(names: &[&str]) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap();
    let mut candidates =
        names.iter().flat_map(|name| std::env::split_paths(&path).map(move |dir| dir.join(name)));
    let found = candidates.find(|program| program.is_file());
    found.unwrap_or_else(|| panic!("{} is not on PATH; run scripts/install-deps --tests", names[0]))
}

impl Browser {
    pub fn start() -> Self {
        let (port, profile) = (free_port(), TempDir::new().unwrap());
        let driver = Command::new(on_path(&["chromedriver"]))
            .arg(format!("--port={port}"))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .unwrap();
        let mut args: Vec<String> = [
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-dev-shm-usage",
            "--no-first-run",
            "--no-proxy-server",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
            "--window-size=1280,1400",
        ]
        .map(String::from)
        .into();
        args.push(format!("--user-data-dir={}", profile.path().display()));
        // Chromium refuses to start as root with its sandbox on.
        args.extend(geteuid().is_root().then(|| "--no-sandbox".into()));
        let binary = on_path(&["chromium", "chromium-browser", "google-chrome"]);
        let capabilities = json!({"capabilities": {"alwaysMatch": {
            "acceptInsecureCerts": true,
            "goog:loggingPrefs": {"browser": "WARNING"},
            "goog:chromeOptions": {"binary": binary, "args": args},
        }}});

        let client =
            Client::new(&format!("http://127.0.0.1:{port}"), RECEIVER_CERT.cert.pem().as_bytes());
        let mut browser = Self { driver, client, session: String::new(), _profile: profile };
        wait_until("chromedriver", || browser.client.try_send("GET", "/status", b"").is_ok());
        let created = browser.command("/session", capabilities).unwrap();
        browser.session = format!("/session/{}", text(&created["sessionId"]));
        browser
    }

    fn command(&self, path: &str, body: Value) -> Result<Value, String> {
        let reply = self.client.send_json("POST", &format!("{}{path}", self.session), &body);
        let value = serde_json::from_str::<Value>(&reply.body).unwrap()["value"].take();
        if reply.status == 200 { Ok(value) } else { Err(text(&value["message"])) }
    }

    pub fn open(&self, url: &str) {
        self.command("/url", json!({"url": url})).unwrap();
    }

    /// `back` or `refresh`.
    pub fn navigate(&self, how: &str) {
        self.command(&format!("/{how}"), json!({})).unwrap();
    }

    pub fn set_width(&self, pixels: u32) {
        let params =
            json!({"width": pixels, "height": 1400, "deviceScaleFactor": 1, "mobile": false});
        let command = json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": params});
        self.command("/goog/cdp/execute", command).unwrap();
    }

    pub fn on_every_page(&self, source: &str) {
        let command =
            json!({"cmd": "Page.addScriptToEvaluateOnNewDocument", "params": {"source": source}});
        self.command("/goog/cdp/execute", command).unwrap();
    }

    /// Runs a function's body in the page, and awaits its result.
    #[track_caller]
    pub fn run(&self, script: &str, args: Value) -> Value {
        self.command("/execute/sync", json!({"script": script, "args": args})).unwrap()
    }

    /// Tries until the element exists and can be used, since pages load and refresh by themselves.
    #[track_caller]
    fn act(&self, selector: &str, action: &str, body: Value) {
        eventually(&format!("{selector} to take a {action}"), || {
            let query = json!({"using": "css selector", "value": selector});
            let id = text(&self.command("/element", query).ok()?[ELEMENT_KEY]);
            self.command(&format!("/element/{id}/{action}"), body.clone()).ok()
        });
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    /// Two clicks at one place, whatever is there by the second.
    pub fn double_click(&self, selector: &str) {
        let origin =
            self.command("/element", json!({"using": "css selector", "value": selector})).unwrap();
        let (down, up) = (
            json!({"type": "pointerDown", "button": 0}),
            json!({"type": "pointerUp", "button": 0}),
        );
        let steps = json!([{"type": "pointerMove", "origin": origin, "x": 0, "y": 0}, down, up, {"type": "pause", "duration": 150}, down, up]);
        self.command(
            "/actions",
            json!({"actions": [{"type": "pointer", "id": "mouse", "actions": steps}]}),
        )
        .unwrap();
    }

    #[track_caller]
    pub fn type_into(&self, selector: &str, keys: &str) {
        self.act(selector, "value", json!({"text": keys}));
    }

    #[track_caller]
    pub fn choose_file(&self, selector: &str, file: &Path) {
        self.type_into(selector, file.to_str().unwrap());
    }

    /// The text of each visible element that matches.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let script = "return [...document.querySelectorAll(arguments[0])]
            .filter((node) => node.checkVisibility()).map((node) => node.innerText)";
        let found = self.command("/execute/sync", json!({"script": script, "args": [selector]}));
        found.map_or_else(|_| Vec::new(), |texts| serde_json::from_value(texts).unwrap())
    }

    /// Waits for a visible match that contains `phrase`, and returns its whole text.
    #[track_caller]
    pub fn sees(&self, selector: &str, phrase: &str) -> String {
        eventually(&format!("{phrase:?} in {selector}"), || {
            self.texts(selector).into_iter().find(|text| text.contains(phrase))
        })
    }

    /// No markup from a user became an element, nothing is wider than the window, and there was no
    /// script error, CSP violation or failed request except those that mention one of `expected`.
    #[track_caller]
    pub fn assert_sound(&self, expected: &[&str]) {
        let script = "const root = document.documentElement;
            return [!!document.getElementById('injected'), root.scrollWidth > root.clientWidth]";
        assert_eq!(self.run(script, json!([])), json!([false, false]), "[injected, too wide]");
        let log = self.command("/se/log", json!({"type": "browser"})).unwrap();
        let messages = log.as_array().unwrap().iter().map(|entry| text(&entry["message"]));
        let faults: Vec<String> = messages
            .filter(|message| !expected.iter().any(|part| message.contains(part)))
            .collect();
        assert!(faults.is_empty(), "{faults:#?}");
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() && !self.session.is_empty() {
            eprintln!("--- the page says:\n{}", self.texts("body").concat());
            eprintln!("--- its log: {:?}", self.command("/se/log", json!({"type": "browser"})));
        }
        let _ = self.client.try_send("DELETE", &self.session, b"");
        let _ = kill_process_group(Pid::from_child(&self.driver), Signal::KILL);
        let _ = self.driver.wait();
    }
}

//! What the tests share.

pub mod clamd;
pub mod files;
pub mod host;
pub mod web;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use cordon_domain::{CheckOptions, EngineResult, GapReason};
use cordon_engines::*;
use rustix::process::{Pid, Signal};

pub const HELPER: &str = env!("CARGO_BIN_EXE_engines-test-helper");
pub const MODEL: &str = "image-safety-classifier-s.onnx";

/// A data folder, and a temporary folder that only one test's ClamAV uses.
pub struct Site {
    root: tempfile::TempDir,
}

impl Site {
    pub fn new() -> Self {
        let site = Self { root: tempfile::tempdir_in("/tmp").unwrap() };
        for folder in [site.path(""), site.temp_dir(), site.data_dir(), site.database_dir()] {
            fs::create_dir_all(&folder).unwrap();
            fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        }
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.path("data")
    }

    pub fn temp_dir(&self) -> PathBuf {
        self.path("t m p")
    }

    pub fn database_dir(&self) -> PathBuf {
        self.path("data/signatures")
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    pub fn add_signatures(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::rename(self.write("incoming", content), self.database_dir().join(name)).unwrap();
    }

    pub fn context(&self) -> EngineContext {
        EngineContext { data_dir: self.data_dir(), ..context(WalkLimits::default()) }
    }

    /// An own clamd on whatever `database_dir` holds.
    pub fn settings(&self) -> VirusSettings {
        VirusSettings { update: false, temp_dir: self.temp_dir(), ..VirusSettings::default() }
    }

    /// The same, with the test signatures.
    pub fn test_settings(&self) -> VirusSettings {
        VirusSettings { test_signatures: TestSignatures::Always, ..self.settings() }
    }

    pub fn start(&self, settings: &VirusSettings) -> Arc<VirusEngine> {
        VirusEngine::start(settings, &self.context(), 4).unwrap()
    }

    pub fn ready(&self, settings: &VirusSettings) -> Arc<VirusEngine> {
        let engine = self.start(settings);
        await_ready(&*engine);
        engine
    }

    pub fn classifier(&self, settings: &NsfwSettings) -> Arc<NsfwEngine> {
        NsfwEngine::start(settings, &self.context()).unwrap()
    }

    /// The live processes of this program that work in this site's temporary folder.
    pub fn processes(&self, program: &str) -> Vec<Pid> {
        let folder = self.temp_dir().display().to_string();
        let matches = |entry: fs::DirEntry| {
            let command = fs::read_to_string(entry.path().join("cmdline")).ok()?;
            let is_match =
                command.contains(&folder) && command.ends_with(&format!("/{program}.conf\0"));
            Pid::from_raw(entry.file_name().to_str()?.parse().ok()?).filter(|_| is_match)
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(matches).collect()
    }

    pub fn clamd(&self) -> Pid {
        wait_for("exactly one clamd", || <[Pid; 1]>::try_from(self.processes("clamd")).ok())[0]
    }
}

pub fn context(limits: WalkLimits) -> EngineContext {
    let command = WorkerCommand { program: HELPER.into(), args: Vec::new() };
    let data_dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("engines");
    EngineContext {
        proxy: None,
        memory: MemoryBudget::new(limits.memory_bytes),
        decoders: Arc::new(Decoders::new(command, data_dir.join("scratch"), limits)),
        data_dir,
        max_upload_bytes: 1 << 30,
    }
}

pub fn runner(engine: &Arc<impl Engine>) -> CheckRunner {
    static CONTEXT: LazyLock<EngineContext> = LazyLock::new(|| context(WalkLimits::default()));
    CheckRunner::new(engine.clone(), &CONTEXT)
}

pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

pub fn signal(process: Pid, signal: Signal) {
    rustix::process::kill_process(process, signal).unwrap();
}

pub fn models_dir() -> PathBuf {
    let home_cache = || Path::new(&std::env::var_os("HOME").unwrap()).join(".cache");
    let folder = std::env::var_os("XDG_CACHE_HOME")
        .map_or_else(home_cache, PathBuf::from)
        .join("cordon/test-models");
    assert!(folder.join(MODEL).exists(), "run scripts/fetch-test-models");
    folder
}

pub fn model_settings() -> NsfwSettings {
    NsfwSettings { model_dir: Some(models_dir()), download: false, ..NsfwSettings::default() }
}

pub fn repository_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

pub fn sample(name: &str) -> Vec<u8> {
    fs::read(repository_file("tests/fixtures/samples").join(name)).unwrap()
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(90);
    loop {
        if let Some(value) = found() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

#[track_caller]
pub fn await_ready(engine: &dyn Engine) {
    await_status(engine, |status| status.availability == Availability::Ready);
}

/// Gives the reason.
#[track_caller]
pub fn await_down(engine: &dyn Engine) -> String {
    await_status(engine, |status| matches!(status.availability, Availability::Down(_)))
        .reason
        .unwrap()
}

#[track_caller]
pub fn await_reason(engine: &dyn Engine, text: &str) -> EngineStatus {
    await_status(engine, |status| {
        status.reason.as_ref().is_some_and(|reason| reason.contains(text))
    })
}

#[track_caller]
pub fn await_status(engine: &dyn Engine, holds: impl Fn(&EngineStatus) -> bool) -> EngineStatus {
    let mut last = String::new();
    wait_for("a status", || {
        let status = engine.status();
        let shown = format!("{:?}", status.reason);
        if std::mem::replace(&mut last, shown) != last {
            println!("status: {status:?}");
        }
        Some(status).filter(&holds)
    })
}

pub fn memory() -> Reservation {
    MemoryBudget::new(1 << 40).reservation()
}

pub fn scan(engine: &Arc<impl Engine>, bytes: &[u8]) -> Result<EngineResult, EngineError> {
    scan_with(engine, Source::Bytes(bytes), &CheckOptions::default())
}

pub fn scan_with(
    engine: &Arc<impl Engine>,
    file: Source,
    options: &CheckOptions,
) -> Result<EngineResult, EngineError> {
    runner(engine).run(file, options, caller(&memory(), &AtomicBool::new(false)))
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Clean,
    Infected,
    Gap(GapReason),
}

#[track_caller]
pub fn verdict(engine: &Arc<impl Engine>, bytes: &[u8]) -> Verdict {
    let result = scan(engine, bytes).unwrap();
    match (result.threat(), result.gaps.first()) {
        (Some(_), _) => Verdict::Infected,
        (None, Some(gap)) => Verdict::Gap(gap.reason),
        (None, None) => Verdict::Clean,
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

pub fn caller<'a>(memory: &'a Reservation, cancel: &'a AtomicBool) -> cordon_engines::Caller<'a> {
    cordon_engines::Caller { account: 1, memory, cancel }
}

//! Decoder processes and their helpers: reuse, crashes, cancellation and orphans.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs, thread};

use cordon_domain::{Gap, GapReason};
use cordon_media::{DecodeError, Decoders, Source, WalkLimits, WorkerCommand};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::forms;
use crate::support::*;

/// A folder with a `heif-convert` that writes its own and its decoder's id, and then hangs.
struct Trap(TempDir);

impl Trap {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let ids = folder.path().join("ids");
        let script = format!(
            "#!/bin/sh\necho > outputs/picture.png\necho $$ $PPID > {}\nexec /bin/sleep 120\n",
            ids.display()
        );
        install_script(&folder.path().join("heif-convert"), &script);
        Self(folder)
    }

    /// The helper's id and the decoder's.
    fn sprung(&self) -> [i32; 2] {
        wait_until("the helper runs", || {
            let ids = fs::read_to_string(self.0.path().join("ids")).ok()?;
            let (helper, decoder) = ids.strip_suffix('\n')?.split_once(' ')?;
            Some([helper.parse().ok()?, decoder.parse().ok()?])
        })
    }

    fn assert_nothing_is_left(&self) {
        for id in self.sprung() {
            wait_until("the process is gone", || (!is_running(id)).then_some(()));
        }
        assert_holds_no_file(&self.0.path().join("scratch"));
    }
}

/// A decoder's own folder may stay, as long as it is empty.
fn assert_holds_no_file(scratch: &Path) {
    for folder in fs::read_dir(scratch).unwrap() {
        assert_eq!(fs::read_dir(folder.unwrap().path()).unwrap().count(), 0);
    }
}

/// Delivers one picture, and then hangs in the trap's helper.
fn walk_into(trap: &Path, cancel: &AtomicBool) -> (u32, Result<Vec<Gap>, DecodeError>) {
    let decoders = decoders_with_path(trap.to_str().unwrap(), &trap.join("scratch"), unconfined());
    let file = forms::zip(&[("a", &FLAGGED), ("b", &sample("photo.heic"))]);
    let mut delivered = 0;
    let result =
        walk_pictures(&decoders, Source::Bytes(&file), caller(&memory(), cancel), &mut |_| {
            delivered += 1;
            ControlFlow::Continue(())
        });
    (delivered, result.map(|walk| walk.coverage.gaps))
}

fn interrupted_by(act: impl FnOnce([i32; 2], &AtomicBool)) -> Result<Vec<Gap>, DecodeError> {
    let (trap, cancel) = (Trap::new(), AtomicBool::new(false));
    let (delivered, result) = thread::scope(|scope| {
        let job = scope.spawn(|| walk_into(trap.0.path(), &cancel));
        act(trap.sprung(), &cancel);
        job.join().unwrap()
    });
    trap.assert_nothing_is_left();
    assert!(delivered == 1 || cancel.into_inner());
    result
}

fn signal(id: i32, signal: Signal) {
    kill_process(Pid::from_raw(id).unwrap(), signal).unwrap();
}

fn is_running(id: i32) -> bool {
    fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// Decoders that list their ids in a file as they start.
fn listed_decoders(folder: &TempDir) -> (Decoders, impl Fn() -> Vec<i32>) {
    let list = folder.path().join("started");
    let args = ["-c", "echo $$ >> \"$1\"; exec \"$0\"", WORKER, list.to_str().unwrap()];
    let command = WorkerCommand { program: "sh".into(), args: args.map(Into::into).into() };
    let ids = move || {
        fs::read_to_string(&list)
            .unwrap_or_default()
            .lines()
            .map(|id| id.parse().unwrap())
            .collect()
    };
    (Decoders::new(command, scratch_dir(), WalkLimits::default()), ids)
}

fn failure(decoders: &Decoders, source: Source) -> DecodeError {
    walk_pictures(decoders, source, caller(&memory(), &NEVER), &mut |_| ControlFlow::Continue(()))
        .err()
        .unwrap()
}

#[test]
fn a_crash_is_the_files_fault() {
    for victim in [0, 1] {
        let reading = interrupted_by(|ids, _| signal(ids[victim], Signal::ABORT)).unwrap();
        assert_gap(&reading, GapReason::Undecodable, ["heif-convert cannot", "crashed"][victim]);
    }
}

#[test]
fn a_kill_from_outside_is_not() {
    for victim in [0, 1] {
        let result = interrupted_by(|ids, _| signal(ids[victim], Signal::KILL));
        assert!(matches!(result, Err(DecodeError::WorkerUnavailable(_))), "{result:?}");
    }
}

#[test]
fn cancelling_ends_the_decoder_and_its_helper() {
    let result = interrupted_by(|_, cancel| cancel.store(true, Ordering::Relaxed));
    assert!(matches!(result, Err(DecodeError::Cancelled)), "{result:?}");
}

#[test]
fn nothing_outlives_a_killed_server_or_sees_its_secrets() {
    const TRAP_VARIABLE: &str = "CORDON_TEST_TRAP";
    if let Some(trap) = env::var_os(TRAP_VARIABLE) {
        // This is the copy that plays the server.
        panic!("it was not killed: {:?}", walk_into(&PathBuf::from(trap), &NEVER));
    }
    let trap = Trap::new();
    let mut server = Command::new(env::current_exe().unwrap())
        .arg("nothing_outlives_a_killed_server")
        .env(TRAP_VARIABLE, trap.0.path())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let environment = fs::read_to_string(format!("/proc/{}/environ", trap.sprung()[1]));
    server.kill().unwrap();
    server.wait().unwrap();
    trap.assert_nothing_is_left();
    assert!(!environment.unwrap().contains(TRAP_VARIABLE));
}

#[test]
fn one_process_serves_many_files_and_threads_and_is_replaced_when_dead() {
    let folder = tempfile::tempdir().unwrap();
    let (decoders, started) = listed_decoders(&folder);
    let see = |file: &[u8]| see_with(&decoders, &SHAPE, Source::Bytes(file));
    for file in [&FLAGGED[..], &FLAGGED[..99], b"\xff\xd8\xff\0", &FLAGGED] {
        thread::scope(|scope| scope.spawn(|| see(file)).join().unwrap());
    }
    assert_eq!(started().len(), 1);
    signal(started()[0], Signal::KILL);
    wait_until("it is dead", || (!is_running(started()[0])).then_some(()));
    see(&FLAGGED).shows(&FLAGGED);
    drop(decoders);
    assert_eq!(started().into_iter().map(is_running).collect::<Vec<_>>(), [false; 2]);
}

#[test]
fn a_process_serves_one_account() {
    let folder = tempfile::tempdir().unwrap();
    let (decoders, started) = listed_decoders(&folder);
    let memory = memory();
    let processes = [1, 2, 1, 2, 3].map(|account| {
        let caller = cordon_media::Caller { account, ..caller(&memory, &NEVER) };
        walk_pictures(&decoders, Source::Bytes(&FLAGGED), caller, &mut |_| {
            ControlFlow::Continue(())
        })
        .unwrap();
        started().len()
    });
    assert_eq!(processes, [1, 2, 2, 2, 3]);
}

#[test]
fn a_burst_leaves_only_a_few_idle_processes() {
    let folder = tempfile::tempdir().unwrap();
    let (decoders, started) = listed_decoders(&folder);
    let all_busy = std::sync::Barrier::new(34);
    let job = || {
        walk_pictures(&decoders, Source::Bytes(&FLAGGED), caller(&memory(), &NEVER), &mut |_| {
            all_busy.wait();
            ControlFlow::Continue(())
        })
    };
    thread::scope(|scope| (0..34).for_each(|_| drop(scope.spawn(|| job().unwrap()))));
    let running = started().into_iter().filter(|id| is_running(*id)).count();
    assert!(started().len() == 34 && (1..=32).contains(&running), "{running}");
}

#[test]
fn the_machines_faults_are_errors_and_not_gaps() {
    let budget = WalkLimits::default;
    for program in ["/nonexistent", "false"] {
        let command = WorkerCommand { program: program.into(), args: Vec::new() };
        let error =
            failure(&Decoders::new(command, scratch_dir(), budget()), Source::Bytes(&FLAGGED));
        assert!(matches!(error, DecodeError::WorkerUnavailable(_)), "{error}");
    }
    let no_scratch = decoders_with_path("/usr/bin", Path::new("/dev/null/scratch"), budget());
    let error = failure(&no_scratch, Source::Bytes(&sample("photo.heic")));
    assert!(error.to_string().contains("scratch space"), "{error}");
    let error = failure(&DECODERS, Source::File(Path::new("/nonexistent")));
    assert!(matches!(error, DecodeError::InputLost(_)), "{error}");
}

#[test]
fn a_missing_helper_is_a_gap_that_names_its_package() {
    assert_eq!(cordon_media::missing_helpers(), []);
    let decoders = decoders_with_path("/nonexistent", &scratch_dir(), WalkLimits::default());
    for (file, package) in [
        (sample("fifth-second.mp4"), "ffmpeg"),
        (sample("photo.avif"), "libheif-examples"),
        (forms::bsdtar("--format 7zip", b"text"), "7zip"),
        (forms::bsdtar("--lz4", b"text"), "libarchive-tools"),
    ] {
        let seen = see_with(&decoders, &SHAPE, Source::Bytes(&file));
        assert_gap(&seen.gaps, GapReason::EngineUnavailable, package);
    }
}

#[test]
fn files_on_disk_read_as_bytes_do_and_leave_no_scratch() {
    let folder = tempfile::tempdir().unwrap();
    let (path, scratch) = (folder.path().join("-a: b"), folder.path().join("scratch"));
    fs::create_dir_all(scratch.join("decoder-4000000000")).unwrap();
    let decoders = decoders_with_path(&env::var("PATH").unwrap(), &scratch, WalkLimits::default());
    let far_in = [vec![1; (128 << 10) - 9], forms::zip(&[("file", &FLAGGED)])].concat();
    for file in [sample("photo.heic"), sample("fifth-second.mp4"), sample("third-page.pdf"), far_in]
    {
        fs::write(&path, &file).unwrap();
        let seen = see_with(&decoders, &SHAPE, Source::File(&path));
        seen.shows(&FLAGGED);
        assert!(seen.pictures == see(&file).pictures);
        assert_holds_no_file(&scratch);
    }
    drop(decoders);
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
}

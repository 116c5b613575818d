//! clamds that someone else has set up, whose limits are low enough to reach with small files.

use std::fs;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::*;

pub const ALERTS: &str = "AlertEncrypted yes\nAlertExceedsMax yes\n";
const TOO_MUCH_FOR_CLAMD: &str = "failed virus:limit_exceeded";

/// Finds EICAR and [`marked`].
pub struct Clamd {
    process: Child,
    dir: TempDir,
}

impl Clamd {
    pub fn start(settings: &str) -> Self {
        let dir = TempDir::new().unwrap();
        let hex: String = eicar().iter().map(|byte| format!("{byte:02x}")).collect();
        fs::write(dir.path().join("eicar.ndb"), format!("Eicar:0:*:{hex}\n")).unwrap();
        fs::write(dir.path().join("marked.hsb"), hash_signature(&marked())).unwrap();
        let (folder, config) = (dir.path().display(), dir.path().join("clamd.conf"));
        let places = format!(
            "LocalSocket {folder}/socket\nDatabaseDirectory {folder}\nTemporaryDirectory {folder}"
        );
        fs::write(&config, format!("Foreground yes\n{places}\n{settings}\n")).unwrap();
        let mut command = Command::new(clamd_program());
        command.arg("-c").arg(config).stdout(Stdio::null()).stderr(Stdio::null());
        let process = command.spawn().unwrap();
        let clamd = Self { process, dir };
        let socket = clamd.dir.path().join("socket");
        wait_until("clamd to listen", || UnixStream::connect(&socket).is_ok());
        clamd
    }

    pub fn address(&self) -> String {
        format!("unix:{}/socket", self.dir.path().display())
    }
}

impl Drop for Clamd {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[track_caller]
fn check_with<'a>(limits: &str, cases: impl IntoIterator<Item = (&'a str, Vec<u8>, &'a str)>) {
    let clamd = Clamd::start(&format!("{ALERTS}{limits}"));
    let server = Server::with(&[("virus.clamd", &clamd.address())]);
    check(&server.account("pro"), cases);
}

/// Harmless members of 400 kB that do not compress, no two alike.
fn blocks(count: u64) -> impl Iterator<Item = Vec<u8>> {
    (0..count).map(|seed| {
        let mut block = vec![0; 400_000];
        fastrand::Rng::with_seed(seed).fill(&mut block);
        block
    })
}

fn tar_of(options: &str, members: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    forms::run(&format!("bsdtar -cf out {options} @in"), &[("in", &stored_zip(members))], "out")
}

#[test]
fn one_that_stays_silent_is_refused_with_the_settings_to_change() {
    let clamd = Clamd::start("");
    let mut server = Server::prepare(&[("virus.clamd", &clamd.address())]);
    server.launch();
    let engine = eventually("the refusal", || {
        let engine = server.anonymous().get("/readyz").expect(503)["engines"]["virus"].take();
        (engine["state"] == "down").then_some(engine)
    });
    let reason = text(&engine["reason"]);
    assert!(reason.contains("AlertEncrypted yes") && reason.contains("AlertExceedsMax yes"));
}

#[test]
fn a_member_that_it_cuts_short_in_silence_is_never_clean() {
    let large = || zip_of([[vec![1; 3 << 20], eicar()].concat()]);
    let mut understated = large();
    let directory = understated.windows(4).rposition(|it| it == b"PK\x01\x02").unwrap();
    for size_field in [22, directory + 24] {
        understated[size_field..][..4].copy_from_slice(&[9, 0, 0, 0]);
    }
    check_with(
        "MaxFileSize 1M",
        [
            ("zip", large(), TOO_MUCH_FOR_CLAMD),
            ("in a zip", zip_of([large()]), TOO_MUCH_FOR_CLAMD),
            ("in a tar.gz", forms::bsdtar("-z", &large()), TOO_MUCH_FOR_CLAMD),
            ("in a RAR", forms::rar5(&large()), TOO_MUCH_FOR_CLAMD),
            ("in an e-mail", forms::mail("application/zip", &large()), TOO_MUCH_FOR_CLAMD),
            (
                "with a false size",
                understated,
                "failed nsfw:undecodable virus:limit_exceeded virus:undecodable",
            ),
            ("smaller members", zip_of([vec![1; 900_000], vec![2; 900_000]]), "clean"),
        ],
    );
}

#[test]
fn an_archive_too_large_for_one_scan_is_scanned_member_by_member() {
    let in_comment = |mut zip: Vec<u8>| {
        zip.truncate(zip.len() - 2);
        [zip, vec![68, 0], eicar()].concat()
    };
    let in_padding = |mut tar: Vec<u8>| {
        tar[512 + 400_000..][..68].copy_from_slice(&eicar());
        tar
    };
    let repeats = |count: u8| (1..=count).map(|byte| vec![byte; 400_000]);
    check_with(
        "MaxScanSize 3M\nMaxFileSize 3M\nStreamMaxLength 3M",
        [
            ("harmless", stored_zip(blocks(5)), "clean"),
            ("last member", zip_of(repeats(9).chain([marked()])), "infected"),
            ("the zip's comment", in_comment(zip_of(repeats(9))), "infected"),
            ("harmless, nested", zip_of([zip_of(repeats(9))]), "clean"),
            ("nested", forms::rar5(&zip_of(repeats(9).chain([marked()]))), "infected"),
            ("harmless tar.gz", tar_of("-z", repeats(12)), "clean"),
            ("tar.gz", tar_of("-z", repeats(12).chain([marked()])), "infected"),
            ("harmless tar.zst", tar_of("--zstd", repeats(12)), "clean"),
            ("harmless tar", tar_of("", repeats(12)), "clean"),
            ("a tar's padding", in_padding(tar_of("--format ustar", repeats(12))), "infected"),
            ("with a password", zip_of(repeats(9).chain([encrypted_zip(marked())])), ENCRYPTED),
            ("too deep", zip_of(repeats(9).chain([nested(marked(), 40)])), OVER_LIMIT),
            ("one member too large", zip_of([vec![1; 4 << 20]]), TOO_MUCH_FOR_CLAMD),
            ("the zip itself too large", stored_zip(blocks(9)), TOO_MUCH_FOR_CLAMD),
        ],
    );
    check_with(
        "MaxFiles 50\nMaxScanSize 1M",
        [
            ("harmless members", zip_of(notes(60)), "clean"),
            ("last of many", zip_of(notes(60).chain([marked()])), "infected"),
            ("comment after many", in_comment(zip_of(notes(60))), "infected"),
            ("a zip that it never read", in_comment(stored_zip(blocks(3))), TOO_MUCH_FOR_CLAMD),
        ],
    );
}

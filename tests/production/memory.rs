//! One budget covers the server, clamd, the decoders and their helpers.

use std::process::Command;

use cordon_memory::{MIB, family_bytes};

use super::{doctor, gap_reasons};
use crate::support::*;

fn with_budget(mebibytes: u64) -> Server {
    Server::with(&[("limits.memory_bytes", &(mebibytes * MIB).to_string())])
}

/// A small file with many pixels.
fn picture(size: &str, codec: &str) -> Vec<u8> {
    let source = format!("color=teal:size={size},drawbox=w=iw/2:h=ih/2:color=white:t=fill");
    let args = [
        "-v",
        "error",
        "-f",
        "lavfi",
        "-i",
        &source,
        "-frames:v",
        "1",
        "-c:v",
        codec,
        "-f",
        "image2pipe",
        "-",
    ];
    let made = Command::new("ffmpeg").args(args).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    made.stdout
}

/// Scans copies at once. Gives the most that the server and its children held.
fn peak_mebibytes(server: &Server, file: &[u8], copies: u8) -> u64 {
    let (account, mut peak) = (server.account("pro"), 0);
    std::thread::scope(|threads| {
        let scan = |copy| {
            let account = &account;
            threads.spawn(move || {
                assert_eq!(account.scan(&[file, &[copy]].concat())["verdict"], "clean")
            })
        };
        let scans: Vec<_> = (0..copies).map(scan).collect();
        wait_until("the verdicts", || {
            peak = family_bytes(server.pid()).max(peak);
            scans.iter().all(|scan| scan.is_finished())
        });
    });
    peak / MIB
}

#[test]
fn large_photos_queue_for_clamds_memory() {
    let peak = peak_mebibytes(&with_budget(704), &picture("6000x5000", "mjpeg"), 6);
    assert!((200..=704).contains(&peak), "{peak}");
}

#[test]
fn large_pictures_inside_archives_queue_too() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.png"), picture("6000x5000", "png")).unwrap();
    let archive =
        Command::new("tar").args(["-cf", "-", "a.png"]).current_dir(&folder).output().unwrap();
    let peak = peak_mebibytes(&with_budget(704), &archive.stdout, 6);
    assert!((200..=704).contains(&peak), "{peak}");
}

#[test]
fn a_file_that_could_never_fit_gets_limit_exceeded_from_each_engine() {
    let server = with_budget(512);
    let (account, clamd) = (server.account("pro"), server.clamd_pid());
    let scan = account.scan(&picture("10000x8000", "png"));
    assert_eq!(gap_reasons(&account, &scan), ["limit_exceeded"; 2]);
    assert_eq!(
        account.report(&text(&scan["scan_id"])).to_string().matches("(memory_bytes)").count(),
        2
    );
    assert_eq!(server.clamd_pid(), clamd);
}

#[test]
fn a_file_that_clamd_never_saw_is_not_clean_even_where_unreadable_content_is_allowed() {
    let server =
        Server::with(&[("limits.memory_bytes", "536870912"), ("scan.unreadable", "allow")]);
    let file = [picture("10000x8000", "png"), eicar()].concat();
    assert_eq!(server.account("pro").scan(&file)["verdict"], "failed");
}

#[test]
fn doctor_says_what_a_small_budget_costs_and_what_would_do() {
    let told = doctor(&Server::prepare(&[("limits.memory_bytes", "536870912")]));
    assert!(
        told.contains("large photos will get limit_exceeded") && told.contains("give Cordon 8"),
        "{told}"
    );
}

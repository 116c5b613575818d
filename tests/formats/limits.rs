//! Files that would cost too much, and formats whose helper is absent.

use super::*;

/// A zstd frame of `gibibytes` of zeros, in blocks that each repeat one byte 128 Ki times.
fn zeros_in_zstd(gibibytes: usize) -> Vec<u8> {
    let blocks = b"\x02\0\x10\0".repeat(gibibytes << 13);
    [&b"\x28\xb5\x2f\xfd\0\x58"[..], &blocks, b"\x01\0\0"].concat()
}

fn png_claiming(side: u32) -> Vec<u8> {
    let mut png = sample("explicit.png");
    png[16..24].copy_from_slice(&[side.to_be_bytes(); 2].concat());
    let checksum = forms::crc32(&png[12..29]) as u32;
    png[29..33].copy_from_slice(&checksum.to_be_bytes());
    png
}

#[test]
fn bombs_end_as_gaps_while_other_scans_go_on() {
    let server = Server::start();
    let (sender, bystander) = (server.account("pro"), server.account("pro"));
    let bombs = [
        (zeros_in_zstd(100), OVER_LIMIT, "max_expanded_bytes"),
        (png_claiming(100_000), "failed nsfw:limit_exceeded", "100000 × 100000"),
    ];
    let scans = bombs.each_ref().map(|(file, ..)| sender.start_scan(file, &[]));
    check(&bystander, [("photo", sample("benign.jpg"), "clean"), ("EICAR", eicar(), "infected")]);
    for (scan_id, (_, expected, words)) in scans.iter().zip(bombs) {
        sender.finished(scan_id);
        let report = sender.report(scan_id);
        assert_eq!(outcome(&report), expected);
        assert!(text(&report["gaps"][0]["message"]).contains(words), "{report}");
    }
}

#[test]
fn a_missing_helper_is_a_gap_that_names_its_package() {
    let mut server = Server::prepare(&[]);
    let path = server.dir.path().join("only-clamd");
    std::fs::create_dir(&path).unwrap();
    std::os::unix::fs::symlink(clamd_program(), path.join("clamd")).unwrap();
    let mut command = server.command(&["serve"]);
    command.env("PATH", path);
    server.launch_command(command);
    server.wait_until_ready();
    let account = server.account("pro");
    let for_both = "failed nsfw:engine_unavailable virus:engine_unavailable";
    for (file, expected, package) in [
        (sample("black-lead-in.mp4"), "failed nsfw:engine_unavailable", "ffmpeg"),
        (sample("photo.heic"), "failed nsfw:engine_unavailable", "libheif-examples"),
        (forms::bsdtar("--format 7zip", b"text"), for_both, "7zip"),
    ] {
        let report = report_on(&account, &file);
        assert_eq!(outcome(&report), expected);
        assert!(text(&report["gaps"][0]["message"]).contains(package), "{report}");
    }
    check(&account, [("JPEG", sample("baseline.jpg"), "nsfw")]);
}

//! The virus engine never stops, and reports only real findings.

use std::fs;

use super::{doctor, gap_reasons};
use crate::support::*;

fn install(server: &Server, name: &str, content: &str) {
    let (incoming, folder) =
        (server.dir.path().join("incoming"), server.data_dir().join("signatures"));
    fs::create_dir_all(&folder).unwrap();
    fs::write(&incoming, content).unwrap();
    fs::rename(incoming, folder.join(name)).unwrap();
}

/// They match nothing. Each takes clamd about 3 KB, and a moment to load.
fn ballast(count: u32) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let mut pattern = || format!("{:032x}{:032x}", random.u128(..), random.u128(..));
    let mut line = |number| {
        format!(
            "Ballast.{number};Engine:51-255,Target:1;0&1&2&3&4;{}\n",
            [(); 5].map(|()| pattern()).join(";")
        )
    };
    (0..count).map(&mut line).collect()
}

fn signature_of(file: &[u8]) -> String {
    format!("{}:{}:Marked\n", &sha256(file)["sha256:".len()..], file.len())
}

fn serving(settings: &[(&str, &str)], name: &str, signatures: &str) -> Server {
    let mut server = Server::prepare(settings);
    install(&server, name, signatures);
    server.launch();
    server.wait_until_ready();
    server
}

#[test]
fn the_old_clamd_serves_until_the_new_one_is_ready() {
    let server = serving(&[], "ballast.ldb", &ballast(10_000));
    let (account, marked) = (server.account("pro"), unique_file());
    install(&server, "marked.hsb", &signature_of(&marked));
    wait_until("the new signature", || {
        account.get("/readyz").ok();
        account.submit("?wait=0", &marked, &[]).ok()["verdict"] == "infected"
    });
}

#[test]
fn a_malformed_file_of_signatures_does_not_disturb_the_clamd_in_service() {
    let server = serving(&[], "ballast.ldb", &ballast(10_000));
    let clamd = server.clamd_pid();
    install(&server, "broken.ndb", "not a signature\n");
    wait_until("the warning", || {
        server.anonymous().get("/readyz").ok().to_string().contains("broken.ndb")
    });
    assert_eq!(server.clamd_pid(), clamd);
}

#[test]
fn without_room_for_two_clamds_an_update_still_arrives_and_the_operator_is_told() {
    let server = serving(&[("limits.memory_bytes", "536870912")], "ballast.ldb", &ballast(70_000));
    let (account, marked) = (server.account("pro"), unique_file());
    for told in [server.log(), doctor(&server)] {
        assert!(told.contains("scans wait during each signature update"), "{told}");
    }
    install(&server, "marked.hsb", &signature_of(&marked));
    wait_until("the pause", || account.get("/readyz").status == 503);
    assert_eq!(account.scan(&marked)["verdict"], "infected");
}

#[test]
fn a_program_that_claims_a_huge_size_gets_a_gap_and_clamd_lives() {
    let server =
        serving(&[("virus.test_signatures", "never")], "other.hsb", &signature_of(b"another file"));
    let (account, clamd) = (server.account("pro"), server.clamd_pid());
    let mut program = fs::read("/usr/share/clamav-testfiles/clam.ea05.exe").unwrap();
    program[206_966] = 0x50;
    assert_eq!(gap_reasons(&account, &account.scan(&program)), ["limit_exceeded"]);
    assert_eq!(server.clamd_pid(), clamd);
}

#[test]
fn a_receipt_with_a_tracked_link_is_clean() {
    let server = serving(&[], "shops.pdb", "H:shop.example.com\n");
    let receipt = "From: a@shop.example.com\r\nTo: b@example.org\r\nSubject: Receipt\r\nMIME-Version: 1.0\r\n\
        Content-Type: text/html\r\n\r\n<html><body>Your order: \
        <a href=\"http://click.example.net/r/1\">http://shop.example.com/orders</a></body></html>\r\n";
    assert_eq!(server.account("pro").scan(receipt.as_bytes())["verdict"], "clean");
}

#[test]
fn an_xz_file_with_a_large_dictionary_is_clean() {
    let (server, file) = (Server::start(), fs::read(fixture_path("large-dictionary.xz")).unwrap());
    assert_eq!(server.account("pro").scan(&file)["verdict"], "clean");
}

#[test]
fn custom_signatures_alone_bring_a_warning_everywhere() {
    let server =
        serving(&[("virus.test_signatures", "never")], "other.hsb", &signature_of(b"another file"));
    let (ready, warning) =
        (server.anonymous().get("/readyz"), "Running without the official signatures");
    let pages = ["/dashboard", "/console"].map(|path| server.anonymous().get(path).body);
    for place in
        [ready.header("x-cordon-warning"), &ready.body, &server.log(), &pages[0], &pages[1]]
    {
        assert!(place.contains(warning), "{place}");
    }
    assert!(pages.iter().all(|page| !page.contains("role=\"alert\" hidden><strong>Running")));
    assert!(server.admin().get("/metrics").body.contains("\ncordon_test_signatures 1\n"));
}

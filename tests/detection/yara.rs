//! YARA rules, on the file and on each of its parts.

use super::*;
use crate::formats::external_clamd::{ALERTS, Clamd};

#[test]
fn a_new_rule_ends_the_cache_and_the_report_names_it_with_its_part() {
    let server = Server::start();
    let account = server.account("pro");
    let file = forms::bsdtar("-z", &zip(&[("ok.txt", b"a note"), ("docs/a.txt", b"a banana")]));
    assert_eq!(account.scan(&file)["verdict"], "clean");
    add_signatures(
        &server,
        "team/fruit.yar",
        format!("\u{feff}{}", rule("Banana", "banana").replace('\n', "\r\n")),
    );
    until_found(&account, "banana");

    let scan = account.scan(&file);
    assert_eq!(
        (&scan["verdict"], &scan["virus"]),
        (&json!("infected"), &json!({"engine": "yara", "clean": false, "signature": "Banana"}))
    );
    let virus = &account.get(&path_of(&scan, "/report")).ok()["virus"];
    assert_eq!(
        virus["rule"],
        json!({"name": "Banana", "namespace": "team/fruit.yar", "author": "The tests", "description": "Finds banana"})
    );
    assert!(
        text(&virus["location"]["member"]).ends_with("/docs/a.txt")
            && text(&virus["signature_version"]).ends_with("1 YARA rules"),
        "{virus}"
    );
    assert_eq!(account.get(&path_of(&account.scan(&file), "/report")).ok()["deduplicated"], true);
    assert_eq!(account.scan(&eicar())["virus"]["engine"], "clamav");
    assert_eq!(
        account.submit("?wait=60", &file, &[("scan_types", r#"["nsfw"]"#)]).ok()["verdict"],
        "clean"
    );

    fs::remove_file(server.data_dir().join("signatures/team/fruit.yar")).unwrap();
    wait_until("the rule to go", || account.scan(&file)["verdict"] == "clean");
}

#[test]
fn rules_have_modules_variables_and_includes_even_with_an_external_clamd() {
    let clamd = Clamd::start(ALERTS);
    let mut server = Server::prepare(&[("virus.clamd", &clamd.address())]);
    let note = unique_file();
    let rules = format!(
        r#"import "elf" import "hash" import "math" import "pe" include "../common.yara"
        rule Program {{ condition: elf.number_of_segments > 0 and math.entropy(0, filesize) > 1 and not pe.is_pe }}
        rule Hashed {{ condition: hash.sha256(0, filesize) == "{}" }}
        rule Named {{ condition: Small and filename == "x.Cfg" and extension == ".cfg" and filepath == "a/x.Cfg" and filetype == "TXT" and owner == "" }}"#,
        &sha256(&note)[7..]
    );
    add_signatures(&server, "more/all.yar", rules);
    add_signatures(&server, "common.yara", "private rule Small { condition: filesize < 100 }");
    server.launch();
    let account = server.account("pro");
    let files = [
        fs::read("/bin/true").unwrap(),
        note,
        zip(&[("a/x.Cfg", b"some words")]),
        zip(&[("a/y.cfg", b"some words")]),
        Vec::new(),
    ];
    assert_eq!(
        json!(files.map(|file| account.scan(&file)["virus"]["signature"].clone())),
        json!(["Program", "Hashed", "Named", null, null])
    );
}

#[test]
fn the_last_of_thousands_of_rules_matches() {
    let mut server = Server::prepare(&[]);
    let rules = (0..3000).map(|number| rule(&format!("R{number}"), &format!("word {number}.")));
    add_signatures(&server, "many.yar", String::from_iter(rules));
    server.launch();
    let account = server.account("pro");
    assert_eq!(signature_for(&account, "word 2999."), "R2999");
    assert_eq!(account.scan(&unique_file())["verdict"], "clean");
}

#[test]
fn a_rule_that_runs_out_of_time_is_a_gap_that_no_waiver_covers() {
    let mut server =
        Server::prepare(&[("limits.max_decode_secs", "3"), ("scan.unreadable", "allow")]);
    let endless = "rule Endless { condition: filesize == 9 and for all i in (0..100000000000000) : (i >= 0) }";
    add_signatures(&server, "slow.yar", endless);
    server.launch();
    let account = server.account("pro");
    let scan = account.scan(b"nine long");
    let gap = &account.get(&path_of(&scan, "/report")).ok()["gaps"][0];
    assert_eq!((&scan["verdict"], &gap["reason"]), (&json!("failed"), &json!("limit_exceeded")));
    assert_has(&text(&gap["message"]), "matching the YARA rules took over 3 s");
    assert_eq!(account.scan(&unique_file())["verdict"], "clean");
}

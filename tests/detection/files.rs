//! Files of signatures and rules that do not load, and trying them beforehand.

use super::*;

#[test]
fn a_broken_file_is_named_with_its_line_while_its_last_good_version_and_the_others_serve() {
    let mut server = Server::start();
    let account = server.account("pro");
    add_signatures(&server, "a/fruit.yar", rule("Apple", "an apple"));
    add_signatures(&server, "a/b/fruit.ndb", body_signature("Cherry", "a cherry"));
    ["an apple", "a cherry"].iter().for_each(|word| until_found(&account, word));

    add_signatures(
        &server,
        "a/fruit.yar",
        rule("Apple", "an apple").replace("condition", "conditional"),
    );
    add_signatures(&server, "a/b/fruit.ndb", body_signature("Cherry", "a cherry") + "nonsense\n");
    add_signatures(&server, "never.hdb", "nonsense\n");
    add_signatures(&server, "leak.yar", "include \"/etc/passwd\"");
    add_signatures(&server, "more.yara", rule("Plum", "a plum"));
    let named = [
        "a/fruit.yar does not load: line 7",
        "a/b/fruit.ndb does not load: line 2",
        "never.hdb does not load: line 1",
        "leak.yar does not load: line 1",
    ];
    for _ in 0..2 {
        wait_until("every file to be named", || {
            named.iter().all(|words| virus_engine(&server)["reason"].to_string().contains(words))
        });
        until_found(&account, "a plum");
        assert_eq!(
            [signature_for(&account, "an apple"), signature_for(&account, "a cherry")],
            ["Apple", "Cherry.UNOFFICIAL"]
        );
        assert_eq!(metric(&server, "cordon_rejected_signature_files"), 4.0);
        server.crash_and_restart();
    }
    let doctor = server.command(&["doctor"]).output().unwrap().stdout;
    for words in named {
        assert_has(&server.log(), words);
        assert_has(&String::from_utf8_lossy(&doctor), &format!("custom signatures: {words}"));
    }

    ["a/fruit.yar", "a/b/fruit.ndb", "never.hdb", "leak.yar"]
        .iter()
        .for_each(|name| fs::remove_file(server.data_dir().join("signatures").join(name)).unwrap());
    wait_until("the old versions to go", || {
        virus_engine(&server)["reason"].is_null()
            && signature_for(&account, "an apple, a cherry").is_null()
    });
}

#[test]
fn signatures_check_shows_what_would_match_and_what_does_not_load() {
    let server = Server::prepare(&[]);
    put(&server, "new/fruit.yar", rule("Apple", "an apple") + &rule("Any", "apple"));
    put(&server, "new/fruit.ndb", body_signature("Cherry", "a cherry"));
    put(&server, "bad.yar", "rule A {\n condition: nothing\n}");
    put(&server, "files/a.zip", zip(&[("x.txt", "an apple ".repeat(20).as_bytes())]));
    put(&server, "files/b.txt", "a cherry");
    put(&server, "files/c.txt", "a note");
    let check = |args: &[&str]| {
        run(server
            .command(&[&["signatures", "check"], args].concat())
            .current_dir(server.dir.path()))
    };
    let ran = check(&["new", "files"]).exits(1);
    let expected = "files/a.zip: Apple (fruit.yar) matches \"x.txt\"\nfiles/a.zip: Any (fruit.yar) matches \"x.txt\"\nfiles/b.txt: Cherry.UNOFFICIAL matches the file\n";
    assert_eq!(ran.out, expected);
    assert_has(&ran.err, "2 of 3 files matched");
    assert_eq!(check(&["new/fruit.ndb", "files/c.txt"]).exits(0).out, "");
    assert_has(&check(&["bad.yar"]).exits(2).out, "bad.yar does not load: line 2");
    put(
        &server,
        "later.ldb",
        "Now;Engine:51-255,Target:0;0;61206c656d6f6e\nLater;Engine:250-255,Target:0;0;616263646566\n",
    );
    assert_has(&check(&["later.ldb"]).exits(2).out, "line 2 is passed over");
    check(&["new", "flies"]).fails_with("flies: No such file");
    check(&["files/c.txt"]).fails_with("has no rule or signature");
}

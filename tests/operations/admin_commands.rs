//! `cordon account`, `actors`, `health` and `completions`.

use std::process::Command;

use super::tools::*;
use crate::support::*;

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

#[track_caller]
fn row<'a>(table: &'a str, name: &str) -> Vec<&'a str> {
    let found = table.lines().map(words).find(|words| words.contains(&name));
    found.unwrap_or_else(|| panic!("no {name} in:\n{table}"))
}

#[test]
fn an_account_is_managed_from_creation_to_a_new_key() {
    let server = Server::start();
    let account = |args: &str| run(server.command(&["account"]).args(words(args)));
    let status = |key: &str| server.anonymous().with_key(key).get("/v1/usage").status;

    let created = account("create shop --plan starter --quota 1").exits(0).out;
    let (id, key) = (row(&created, "Account")[1], row(&created, "API")[2]);
    for _ in 0..3 {
        server.anonymous().with_key(key).scan(&unique_file());
    }
    let listed = account("list").exits(0).out;
    assert_eq!(row(&listed, id), [id, "starter", "3", "1", "$0.02", "active", "shop"]);
    let from_api = server.admin().get(&format!("/admin/accounts/{id}")).ok();
    assert_eq!(account("show shop --json").json(), from_api);

    let changed = account("update shop --name store --plan growth --plan-quota --json").json();
    let changed = ["name", "plan", "quota"].map(|field| changed[field].clone());
    assert_eq!(changed, [json!("store"), json!("growth"), json!(4000)]);
    assert_has(&account("update store --plan free").exits(0).out, "growth, then free when");

    assert_eq!(row(&account("disable store").exits(0).out, "State")[1], "disabled");
    assert_eq!(status(key), 401);
    account(&format!("enable {id}")).exits(0);
    assert_eq!(status(key), 200);

    let new_key = account("regenerate-key store").exits(0).out;
    assert_eq!((status(key), status(new_key.trim_end())), (401, 200));
    let secret = account("rotate-secret store").exits(0).out;
    assert!(secret.starts_with("whsec_") && !created.contains(&secret), "{secret}");
    let link = account("invite store").exits(0).out;
    assert!(link.starts_with(&format!("{}/dashboard/setup?token=", server.url())), "{link}");

    let twin = text(&account("create store --json").json()["account_id"]);
    account("disable store").fails_with(&format!("give one of {id}, {twin}"));
    account("show ../actors").fails_with("no account has the id or name");
    account(&format!("update {id}")).fails_with("required");
    account("create x --plan gold").fails_with("free, starter, growth, pro");
    run(&mut server.command(&["account", "create", " "])).fails_with("name must be");
}

#[test]
fn actors_are_shown_as_a_tree_and_restarted() {
    let server = Server::with(&[("scan.virus_workers", "2")]);
    let actors = |args: &str| run(server.command(&["actors"]).args(words(args)));
    let account = server.account("pro");
    let paused = server.pause_clamd();
    let id = account.start_scan(&unique_file(), &[]);

    let tree = eventually("the scan to wait for clamd", || {
        Some(actors("").exits(0).out).filter(|tree| tree.contains("waiting for the virus engine"))
    });
    let names: Vec<&str> = tree.lines().map(|line| line.split("  ").next().unwrap()).collect();
    assert_has(&names.join("\n"), &format!("registry\n└─ {id}\n"));
    assert_has(&names.join("\n"), "virus_pool\n├─ virus_engine_1\n└─ virus_engine_2\n");
    let scans = actors("tree --kind scan").exits(0).out;
    assert_eq!((scans.lines().count(), row(&scans, &id)[0]), (2, id.as_str()));
    assert_has(&actors("tree --limit 2").exits(0).err, "2 of ");

    assert_eq!(row(&actors(&format!("show {id}")).exits(0).out, "Supervisor")[1], "registry");
    actors(&format!("restart {id}")).exits(0);
    wait_until("the restart", || actors(&format!("show {id} --json")).json()["restarts"] == 1);
    drop(paused);
    assert_eq!(account.finished(&id)["verdict"], "clean");
    actors("restart ../accounts?x").fails_with("HTTP 404");
}

#[test]
fn another_host_needs_the_address_and_the_token() {
    let (server, elsewhere) = (Server::start(), tempfile::tempdir().unwrap());
    let list = |token: &str| {
        let mut command = cordon();
        command.args(["account", "list"]).current_dir(&elsewhere).env("CORDON_ADMIN__TOKEN", token);
        run(command.env("CORDON_URL", server.url()).env("CORDON_CA_FILE", server.ca_file()))
    };
    assert_eq!(row(&list(&server.admin_token()).exits(0).out, "default")[1], "pro");
    list("wrong").fails_with("Invalid or missing admin token");
    list("").fails_with("set CORDON_ADMIN__TOKEN");
    run(cordon().arg("actors").current_dir(&elsewhere)).fails_with("no admin token in data");

    // The token in data_dir is for its own server alone.
    let (other, local) = (Receiver::start(), || server.command(&["actors"]));
    run(local().env("CORDON_URL", server.url())).exits(0);
    let mut misdirected = local();
    misdirected.env("CORDON_CA_FILE", &server.settings["webhook.extra_ca_file"]);
    run(misdirected.env("CORDON_URL", other.url())).fails_with("set CORDON_ADMIN__TOKEN");
    assert!(other.deliveries().is_empty());
}

#[test]
fn the_local_server_is_reached_whatever_its_public_name() {
    let mut server = Server::prepare(&[("server.base_url", "https://scan.invalid")]);
    let Pem { cert, key, .. } = certificate("scan.invalid", -1, 90);
    install(&mut server, &cert, &key);
    run(&mut server.command(&["health"])).exits(1);
    server.launch();
    wait_until("health", || run(&mut server.command(&["health"])).code == Some(0));
    assert_has(&run(&mut server.command(&["account", "list"])).exits(0).out, "default");

    let impostor = put(&server, "other.pem", certificate("scan.invalid", -1, 90).cert);
    run(server.command(&["actors"]).env("CORDON_TLS__CERT_FILE", impostor))
        .fails_with("not trusted");
}

#[test]
fn health_fails_with_the_reason_while_an_engine_is_down() {
    let mut server = Server::prepare(&[("nsfw.model_dir", "no-models")]);
    server.launch();
    eventually("the reason", || {
        let table = run(&mut server.command(&["health"])).exits(1).out;
        (row(&table, "nsfw")[1] == "down").then(|| assert_has(&table, "no-models"))
    });
}

#[test]
fn bash_completes_commands_and_values() {
    let script = run(cordon().args(["completions", "bash"])).exits(0).out;
    let complete = |line: &str| {
        let words = words(line);
        let (index, current, previous) =
            (words.len() - 1, words[words.len() - 1], words[words.len() - 2]);
        let ask = format!(
            "source $0; COMP_WORDS=({line}) COMP_CWORD={index}; _cordon cordon {current} {previous}; echo ${{COMPREPLY[*]}}"
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &script).unwrap();
        run(Command::new("bash").args(["-c", &ask]).arg(file.path())).exits(0).out
    };
    assert_eq!(complete("cordon account reg"), "regenerate-key\n");
    assert_eq!(complete("cordon account create --plan gr"), "growth\n");
    assert_has(&run(cordon().args(["completions", "zsh"])).exits(0).out, "#compdef cordon");
}

#[test]
fn the_manual_names_every_command() {
    let manual = read_project_file("docs/cli.md");
    for parent in [&[][..], &["account"], &["actors"]] {
        let help = run(cordon().args(parent).arg("--help")).exits(0).out;
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        let names: Vec<&str> = listed.map_while(|line| words(line).first().copied()).collect();
        assert!(names.len() > 3, "{help}");
        for name in names.into_iter().filter(|name| *name != "help") {
            assert_has(&manual, &[&["`cordon"], parent, &[name]].concat().join(" "));
        }
    }
}

//! `cordon calibrate`, and scanning under the policy that it suggests.

use super::tools::*;
use crate::policies::set_policy;
use crate::support::*;

#[test]
fn its_rates_are_the_folders_and_its_policy_works_as_printed() {
    let server = Server::start();
    for name in ["benign.jpg", "suggestive.png"] {
        put(&server, format!("safe/{name}"), sample(name));
    }
    put(&server, "safe/note.txt", "a note");
    put(&server, "unsafe/a.png", sample("explicit.png"));
    let ran = run(&mut server.command(&["calibrate", "safe", "unsafe"])).exits(0);
    assert_eq!(ran.err, "left out safe/note.txt: it holds no picture\n");
    let row = ran.out.lines().find(|line| line.starts_with("0.50")).unwrap();
    assert_has(row, "50.0% (9.5 to 90.5), 1 of 2");
    assert_has(row, "100.0% (20.7 to 100.0), 1 of 1");
    assert_has(&ran.out, "too few safe files");

    let account = server.account("pro");
    let mut policy: Value = serde_json::from_str(ran.out.lines().last().unwrap()).unwrap();
    policy["allow_types"] = json!(["image/*"]);
    set_policy(&account, "tuned", policy);
    let scanned =
        run(&mut scan(&server, &account.key, &["--policy", "tuned", "safe", "unsafe"])).exits(1);
    assert_has(&scanned.err, "4 files: 2 clean, 1 nsfw, 1 blocked.");
    assert_has(&scanned.out, "allow_types: The type text/plain is not allowed");
    let refused = run(&mut scan(&server, &account.key, &["--policy", "absent", "safe"])).exits(2);
    assert_has(&refused.out, "absent");
    run(&mut server.command(&["calibrate", "absent"])).fails_with("absent is not a folder");
}

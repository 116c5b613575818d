//! Who gets in, who stays in, and which requests may change anything.

use super::visitor::*;
use crate::support::*;

#[test]
fn the_link_from_the_first_start_sets_a_login_once() {
    let server = Server::start();
    let printed = server.printed();
    let link = printed.split_whitespace().find(|word| word.contains("/dashboard/setup")).unwrap();
    let mut owner = Visitor::new(&server);
    assert_eq!(owner.get(link).header("referrer-policy"), "no-referrer");

    let key_shaped = server.account("free").key;
    for (email, password, cause) in [
        ("no-at-sign", PASSWORD, "Enter an e-mail address"),
        ("owner@example.com", "too short", "must be 12 to 256 characters"),
        ("owner@example.com", &"x".repeat(257), "must be 12 to 256 characters"),
        ("owner@example.com", &key_shaped, "An API key cannot be a password"),
    ] {
        let refused = owner.set_up(link, email, password);
        assert!(refused.status == 400 && refused.body.contains(cause), "{cause}: {refused:?}");
    }
    let token = link.split_once("token=").unwrap().1;
    let mistyped = [("token", token), ("email", "a@b"), ("password", PASSWORD), ("repeated", "x")];
    assert!(owner.submit("/dashboard/setup", &mistyped).body.contains("are not the same"));

    let accepted = owner.set_up(link, "  Owner@Example.COM ", PASSWORD);
    let cookie = accepted.header("set-cookie");
    assert!(cookie.starts_with(SESSION_COOKIE), "{cookie}");
    assert!(cookie.ends_with("; Path=/; Secure; HttpOnly; SameSite=Lax"), "{cookie}");
    assert!(owner.is_signed_in());

    let mut latecomer = Visitor::new(&server);
    assert_eq!(latecomer.get(link).status, 403);
    assert_eq!(latecomer.set_up(link, "late@example.com", PASSWORD).status, 403);
    assert_eq!(latecomer.sign_in("OWNER@example.com ", PASSWORD).status, 303);

    let (other, mut second) = (server.account("free"), Visitor::new(&server));
    let other_link = setup_link(&server, &other);
    assert_eq!(second.set_up(&other_link, "owner@example.com", PASSWORD).status, 409);
    assert_eq!(second.set_up(&other_link, "other@example.com", PASSWORD).status, 303);

    for secret in [token, PASSWORD, &owner.cookies[SESSION_COOKIE]] {
        assert!(!server.log().contains(secret));
    }
}

#[test]
fn only_the_password_signs_in_and_a_session_opens_only_the_dashboard() {
    let server = Server::start();
    let account = server.account("pro");
    let mut owner = Visitor::signed_in(&server, &account);
    assert_eq!(owner.get("/v1/usage").status, 401);
    assert_eq!(owner.get("/admin/actors").status, 401);

    let mut holder = Visitor::new(&server).with_header("x-api-key", &account.key);
    holder.cookies.insert(SESSION_COOKIE.into(), account.key.clone());
    let known = holder.sign_in(&email(&account), &account.key);
    let unknown = holder.sign_in("nobody@example.com", PASSWORD);
    assert_eq!((known.status, unknown.status), (403, 403));
    assert_eq!(known.body.replace(&email(&account), "nobody@example.com"), unknown.body);
    assert!(!holder.is_signed_in());

    let asked = holder.get("/dashboard/scans?verdict=clean");
    let form = holder.page(asked.header("location"));
    let wanted = all_between(&form, r#"name="next" value=""#, "\"")[0];
    for (next, expected) in [
        (wanted, "/dashboard/scans?verdict=clean"),
        ("https://example.com/dashboard/", "/dashboard"),
        ("//example.com", "/dashboard"),
        ("/dashboard/../\\example.com", "/dashboard"),
        ("/dashboard/\r\nx: y", "/dashboard"),
    ] {
        let fields = [("email", &*email(&account)), ("password", PASSWORD), ("next", next)];
        let reply = Visitor::new(&server).submit("/dashboard/sign-in", &fields);
        assert_eq!(reply.header("location"), expected);
    }

    owner.cookies.insert("another-app".into(), "%FF; stray".into());
    assert!(owner.is_signed_in());
}

#[test]
fn a_session_ends_at_sign_out_a_new_password_or_disabling() {
    let server = Server::start();
    let account = server.account("pro");
    let mut bystander = Visitor::signed_in(&server, &server.account("pro"));

    let mut owner = Visitor::signed_in(&server, &account);
    let mut copied_cookie = owner.clone();
    assert_eq!(owner.submit("/dashboard/sign-out", &[]).status, 303);
    assert!(!copied_cookie.is_signed_in());

    owner.sign_in(&email(&account), PASSWORD);
    assert!(owner.is_signed_in());
    let mut after_reset = Visitor::signed_in(&server, &account);
    assert!(!owner.is_signed_in() && after_reset.is_signed_in());

    change_account(&server, &account, json!({"disabled": true}));
    let refused = owner.sign_in(&email(&account), PASSWORD);
    assert!(refused.status == 403 && refused.body.contains("disabled"));
    change_account(&server, &account, json!({"disabled": false}));
    assert!(!after_reset.is_signed_in(), "enabling the account revived a session");
    assert!(bystander.is_signed_in());
}

#[test]
fn no_change_is_made_without_the_csrf_token() {
    let (server, receiver) = (Server::start(), Receiver::start());
    let account = server.account("pro");
    let id = account.start_scan(&unique_file(), &[("webhook_url", &receiver.url())]);
    wait_until("the delivery", || account.report(&id)["webhook"]["state"] == "delivered");
    let mut owner = Visitor::signed_in(&server, &account);
    let own = owner.csrf_token("/dashboard");
    let foreign = Visitor::signed_in(&server, &server.account("pro")).csrf_token("/dashboard");

    for target in [
        "/dashboard/settings/api-keys/regenerate",
        "/dashboard/settings/webhook-secret/rotate",
        &format!("/dashboard/scans/{id}/redeliver"),
        &format!("/dashboard/scans/{id}/review"),
        "/dashboard/decisions/any/delete",
        "/dashboard/policies",
        "/dashboard/policies/any/delete",
        "/dashboard/settings/people",
        "/dashboard/settings/people/any/remove",
        "/dashboard/scans",
        "/dashboard/sign-out",
    ] {
        for fields in [&[][..], &[("csrf", "")], &[("csrf", &foreign)]] {
            assert_eq!(owner.post(target, fields).status, 403, "{target}");
        }
        assert_eq!(owner.with_header("x-csrf-token", &foreign).post(target, &[]).status, 403);
        let mut from_another_port = owner.with_header("sec-fetch-site", "same-site");
        assert_eq!(from_another_port.post(target, &[("csrf", &own)]).status, 403, "{target}");
        owner.get(target);
    }
    assert!(owner.page("/dashboard/settings/api-keys").contains(&account.webhook_secret));
    assert_eq!((account.scans_used(), receiver.deliveries().len()), (1, 1));

    let (link, address) = (setup_link(&server, &account), email(&account));
    let fields = |csrf| {
        let token = link.split_once("token=").unwrap().1;
        let login = [("email", &*address), ("password", PASSWORD), ("repeated", PASSWORD)];
        [&login[..], &[("token", token), ("csrf", csrf)]].concat()
    };
    let anothers = Visitor::new(&server).csrf_token("/dashboard");
    for target in ["/dashboard/sign-in", "/dashboard/setup"] {
        let mut visitor = Visitor::new(&server);
        assert_eq!(visitor.post(target, &fields("")).status, 403);
        visitor.page("/dashboard");
        assert_eq!(visitor.post(target, &fields(&anothers)).status, 403);
        assert!(!visitor.is_signed_in());
    }
}

/// The statuses of `attempts` wrong guesses, each with its own e-mail address.
fn spray(visitor: &Visitor, attempts: usize, forwarded: impl Fn(usize) -> String) -> Vec<u16> {
    let guess = |number| {
        let mut visitor = visitor.with_header("x-forwarded-for", &forwarded(number));
        visitor.sign_in(&format!("{}@example.com", fastrand::u64(..)), "a wrong guess").status
    };
    (0..attempts).map(guess).collect()
}

#[test]
fn guessing_is_throttled_by_email_and_by_the_address_that_a_trusted_proxy_gives() {
    let server = Server::with(&[("server.trusted_proxies", "127.0.0.0/8")]);
    let account = server.account("pro");
    Visitor::signed_in(&server, &account);
    let visitor = Visitor::new(&server);
    let from = |address: &str| visitor.with_header("x-forwarded-for", address);

    let statuses = spray(&visitor, 45, |number| format!("198.51.100.{number}, 192.0.2.1"));
    assert!(statuses[..30] == [403; 30] && statuses.contains(&429), "{statuses:?}");
    assert_eq!(from("192.0.2.2").sign_in(&email(&account), PASSWORD).status, 303);

    let guess = |number| from(&format!("203.0.113.{number}")).sign_in(&email(&account), "wrong");
    let refusal = (0..20).map(guess).find(|reply| reply.status == 429).unwrap();
    assert!((1..=61).contains(&refusal.header("retry-after").parse::<u64>().unwrap()));
    assert!(refusal.body.contains("Too many attempts"));
    // The operator's link is a way in for an owner who is being kept out.
    assert!(Visitor::signed_in(&server, &account).is_signed_in());
}

#[test]
fn a_forwarded_address_is_ignored_without_a_trusted_proxy() {
    let server = Server::start();
    let statuses = spray(&Visitor::new(&server), 45, |number| format!("198.51.100.{number}"));
    assert!(statuses.contains(&429), "{statuses:?}");
}

//! What the pages say, and to whom.

use std::collections::BTreeSet;

use super::visitor::*;
use crate::formats::forms;
use crate::support::*;

fn listed_ids(page: &str) -> Vec<String> {
    all_between(page, r#"<a href="/dashboard/scans/"#, "\"").into_iter().map(String::from).collect()
}

#[track_caller]
fn assert_says(page: &str, phrases: &[&str]) {
    let words: String = page.split('<').filter_map(|part| Some(part.split_once('>')?.1)).collect();
    for phrase in phrases {
        assert!(words.contains(phrase), "{phrase:?} is not in: {words}");
    }
}

#[test]
fn the_overview_and_the_list_agree_with_the_api() {
    let server = Server::start();
    let account = server.account("starter");
    change_account(&server, &account, json!({"quota": 20}));
    let mut owner = Visitor::signed_in(&server, &account);
    assert_says(&owner.page("/dashboard"), &["0 of 20", "20 left", "$0.00", "No scans yet"]);

    let file = unique_file();
    let mut clean: Vec<String> = (0..30).map(|_| text(&account.scan(&file)["scan_id"])).collect();
    clean.reverse();
    let infected = text(&account.scan(&eicar())["scan_id"]);
    let presigned = json!({"webhook_url": "https://127.0.0.1:1/never-sent"});
    let waiting = text(&account.send_json("POST", "/v1/scan", &presigned).ok()["scan_id"]);

    let overview = owner.page("/dashboard");
    assert_says(&overview, &["32 of 20", "$0.12", "12 scans over quota", "test signatures"]);
    assert_says(&overview, &["Clean 30", "Infected 1", "NSFW 0", "No verdict 1"]);
    let period_ends = text(&account.get("/v1/usage").ok()["period_ends"]);
    assert!(overview.contains(&format!(r#"datetime="{period_ends}""#)));
    assert_says(&owner.page("/dashboard/settings/plan"), &["32 of 20", "$0.12", &email(&account)]);

    let first = owner.page("/dashboard/scans?q=&verdict=clean&status=&webhook=");
    let older = all_between(&first, r#"rel="next" href=""#, "\"")[0].replace("&amp;", "&");
    assert!(older.contains("verdict=clean"));
    let second = owner.page(&older);
    assert_eq!([listed_ids(&first), listed_ids(&second)], [&clean[..25], &clean[25..]]);
    assert!(!second.contains(r#"rel="next""#));
    for (query, expected) in [
        ("status=awaiting_upload".to_owned(), vec![waiting]),
        (format!("q=+{}+", sha256(&eicar())), vec![infected.clone()]),
        ("webhook=failed".to_owned(), vec![]),
        ("q=half-a-hash".to_owned(), vec![]),
    ] {
        assert_eq!(listed_ids(&owner.page(&format!("/dashboard/scans?{query}"))), expected);
    }
    let found = owner.get(&format!("/dashboard/scans?q={infected}"));
    assert_says(&owner.page(found.header("location")), &["Infected", "Eicar"]);
    assert_eq!(owner.get("/dashboard/scans?verdict=clena").status, 400);

    let mut neighbour = Visitor::signed_in(&server, &server.account("pro"));
    assert!(listed_ids(&neighbour.page("/dashboard/scans")).is_empty());
    assert_says(&neighbour.page("/dashboard"), &["Clean 0"]);
    let report = format!("/dashboard/scans/{infected}");
    assert_eq!(neighbour.get(&report).body, neighbour.get("/dashboard/scans/unknown").body);
    assert_eq!(neighbour.get(&format!("{report}/outcome")).status, 404);
    assert_eq!(neighbour.submit(&format!("{report}/redeliver"), &[]).status, 404);
}

#[test]
fn a_report_shows_findings_gaps_and_what_was_not_asked() {
    let server = Server::start();
    let account = server.account("pro");
    let mut owner = Visitor::signed_in(&server, &account);
    let mut report = |name: &str, file: &[u8], fields: &[(&str, &str)]| {
        let scan = account.post_form("?wait=60", &form(Some((name, file)), fields)).ok();
        owner.page(&format!("/dashboard/scans/{}", text(&scan["scan_id"])))
    };

    let flagged = report("a.pdf", &sample("third-page.pdf"), &[]);
    assert_says(&flagged, &["Pictures flagged", "page 3", "NSFW scan finished", "application/pdf"]);

    let locked = forms::rar4(b"noise", 4);
    let inner = forms::zip(&[("<b>note.txt", b"a note"), ("locked.rar", &locked)]);
    let nested = report("a.zip", &forms::zip(&[("inner.zip", &inner)]), &[]);
    let rows = Vec::from_iter(nested.split("<tr data-depth=\"").skip(1));
    assert_eq!(String::from_iter(rows.iter().map(|row| &row[..1])), "01223");
    assert_says(rows[2], &["&lt;b&gt;note.txt", "text/plain", "Read", "No pictures"]);
    assert_says(rows[4], &["Encrypted"]);

    let broken = report("a.png", &sample("alpha.png")[..60], &[]);
    assert_says(&broken, &["Failed", "not read in full", "Undecodable · NSFW scan"]);

    let fields = [("scan_types", r#"["nsfw"]"#), ("metadata", r#"{"n":12345678901234567890123}"#)];
    let partial = report("photo\u{202e}gpj.exe", &unique_file(), &fields);
    assert_says(&partial, &["The virus scan was not requested", "12345678901234567890123"]);
    assert_says(&partial, &["photo\u{fffd}gpj.exe"]);
}

#[test]
fn every_link_leads_somewhere_and_every_page_is_locked_down() {
    let server = Server::start();
    let account = server.account("pro");
    account.scan(&unique_file());
    let mut owner = Visitor::signed_in(&server, &account);
    let mut waiting = vec!["/dashboard".to_owned(), "/console".to_owned()];
    let mut seen = BTreeSet::new();
    while let Some(link) = waiting.pop() {
        if link.starts_with("https://") || !seen.insert(link.clone()) {
            continue;
        }
        assert!(link.starts_with('/'), "{link} is relative");
        let (path, anchor) = link.split_once('#').unwrap_or((&link, ""));
        let reply = owner.get(path);
        assert_eq!(reply.status, 200, "{link}");
        assert!(anchor.is_empty() || reply.body.contains(&format!("id=\"{anchor}\"")), "{link}");
        if !reply.header("content-type").starts_with("text/html") {
            continue;
        }
        let policy = reply.header("content-security-policy");
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{link}");
        assert!(policy.contains("frame-ancestors 'none'"));
        assert_eq!(reply.header("cache-control"), "no-store");
        assert!(reply.body.contains(r#"<p id="test-signatures" role="alert">"#), "{link}");
        assert!(!reply.body.contains(" style=\"") && !reply.body.contains(&account.key));
        for start in [" href=\"", " src=\""] {
            waiting.extend(all_between(&reply.body, start, "\"").into_iter().map(|target| {
                if target.starts_with('#') { format!("{path}{target}") } else { target.to_owned() }
            }));
        }
    }
    for page in ["/dashboard/docs/webhooks", "/openapi.json", "/dashboard/settings/plan"] {
        assert!(seen.contains(page), "nothing links to {page}");
    }

    let mut stranger = Visitor::new(&server);
    for page in seen.iter().filter(|link| link.starts_with("/dashboard/")) {
        let expected = if page.starts_with("/dashboard/assets/") { 200 } else { 303 };
        assert_eq!(stranger.get(page).status, expected, "{page}");
    }
    let tag = stranger.get("/dashboard/assets/style.css").header("etag").to_owned();
    let mut returning = stranger.with_header("if-none-match", &tag);
    assert_eq!(returning.get("/dashboard/assets/style.css").status, 304);
    assert_eq!(returning.get("/dashboard/assets/common.js").status, 200);
}

//! The dashboard in Chromium. The steps share one launch, since a launch costs seconds.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use super::browser::{Browser, ENTER};
use super::visitor::{MARKUP, PASSWORD, change_account, email, setup_link};
use crate::support::*;

struct Scene {
    browser: Browser,
    server: Server,
    account: TestAccount,
}

#[test]
fn an_owner_goes_from_the_link_to_a_verdict_and_a_new_key() {
    let settings = [("webhook.retry_delays_secs", "[0]"), ("upload.max_bytes", "1048576")];
    let server = Server::with(&settings);
    let account = server.account("free");
    change_account(&server, &account, json!({"name": MARKUP, "quota": 5}));
    let scene = Scene { browser: Browser::start(), server, account };

    scene.sets_a_login_and_signs_in_by_keyboard();
    scene.scans_dropped_and_chosen_files();
    scene.follows_a_report_and_redelivers();
    scene.uploads_from_another_origin();
    scene.is_told_why_a_file_was_not_scanned();
    scene.fits_a_phone();
    scene.regenerates_the_key_only_after_confirming();
    scene.rotates_the_webhook_secret();
    scene.would_notice_a_policy_violation();
}

impl Scene {
    fn open(&self, path: &str) {
        self.browser.open(&format!("{}{path}", self.server.url()));
    }

    fn drop_file(&self, name: &str, content: &[u8], repeats: usize) {
        let script = "const [name, bytes, repeats] = arguments, dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File(Array(repeats).fill(new Uint8Array(bytes)), name));
            const drop = new DragEvent('drop', { dataTransfer, bubbles: true, cancelable: true });
            return document.querySelector('#drop-zone').dispatchEvent(drop)";
        let browser_would_open_it = self.browser.run(script, json!([name, content, repeats]));
        assert_eq!(browser_would_open_it, false);
    }

    fn sets_a_login_and_signs_in_by_keyboard(&self) {
        let (browser, email) = (&self.browser, email(&self.account));
        browser.open(&setup_link(&self.server, &self.account));
        browser.sees("main", MARKUP);
        browser.assert_sound(&[]);
        browser.type_into("[name=email]", &format!("{email}\t{PASSWORD}\t{PASSWORD}{ENTER}"));
        browser.sees("#usage", "0 of 5");
        browser.sees("#test-signatures", "Real malware is reported as clean");
        assert_eq!(browser.run("return document.cookie + document.referrer", json!([])), "");

        browser.click(".who button");
        browser.sees("h1", "Sign in");
        browser.type_into("[name=email]", &format!("{email}\t{PASSWORD}{ENTER}"));
        browser.sees("h1", "Overview");
        browser.assert_sound(&[]);
    }

    fn scans_dropped_and_chosen_files(&self) {
        let browser = &self.browser;
        self.drop_file(MARKUP, &eicar(), 1);
        let outcome = browser.sees("#outcomes li", "Infected");
        assert!(outcome.contains(MARKUP) && outcome.contains("Eicar"), "{outcome}");

        browser.choose_file("#drop-zone input", &fixture_path("samples/benign.jpg"));
        assert!(browser.sees("#outcomes li", "Clean").contains("benign.jpg"));
        browser.sees("#usage", "2 of 5");
        browser.sees(".legend", "Infected 1");
        browser.sees("#latest", MARKUP);
        assert_eq!(self.account.scans_used(), 2);
        browser.assert_sound(&[]);
    }

    fn follows_a_report_and_redelivers(&self) {
        let (browser, status) = (&self.browser, Arc::new(AtomicU16::new(500)));
        let answer = Arc::clone(&status);
        let receiver = Receiver::answering(move |_| answer.load(Ordering::SeqCst));
        let metadata = format!("{:#}", json!({MARKUP: ["</pre>", r#"",{:\"#, [], {"": MARKUP}]}));
        let fields = [("webhook_url", &*receiver.url()), ("metadata", &metadata)];
        let paused = self.server.pause_clamd();
        self.account.post_form("", &form(Some((MARKUP, &unique_file())), &fields)).ok();

        browser.click("nav a[href='/dashboard/scans']");
        browser.sees("h1", "Scans");
        browser.click("td.name a");
        browser.sees("#webhook", "Sent when the scan finishes");
        drop(paused);
        browser.sees("#outcome", "Clean");
        browser.sees("#webhook .badge", "Failed");
        assert_eq!(browser.texts("h1, #metadata"), [MARKUP, &metadata]);

        status.store(204, Ordering::SeqCst);
        browser.click("#redeliver");
        browser.sees("#webhook .badge", "Delivered");
        assert_eq!(browser.texts("#webhook td.wrap"), ["HTTP 204", "HTTP 500", "HTTP 500"]);
        assert_eq!(receiver.deliveries().len(), 3);
        browser.assert_sound(&[]);

        self.open("/dashboard/scans");
        browser.click("[name=verdict] [value=infected]");
        browser.click(".filters button");
        browser.sees(".filters a", "Clear");
        assert_eq!(browser.texts("td.name"), [MARKUP]);
        browser.assert_sound(&[]);
    }

    fn uploads_from_another_origin(&self) {
        let receiver = Receiver::start();
        let site = Receiver::raw(|_, stream| {
            write!(
                stream,
                "HTTP/1.1 200 OK\r\ncontent-type: text/html\r\ncontent-length: 4\r\n\r\n<h1>"
            )
        });
        let request = json!({"webhook_url": receiver.url()});
        let scan = self.account.send_json("POST", "/v1/scan", &request).ok();
        self.browser.open(&format!("https://localhost:{}/", site.port));
        let script = "const body = new Blob([new Uint8Array(arguments[1])], { type: 'image/png' });
            return fetch(arguments[0], { method: 'PUT', body })
                .then(async (reply) => [reply.status, await reply.json()], (error) => [error.name])";
        let put = |url: &Value| self.browser.run(script, json!([url, eicar()]));

        let accepted = put(&scan["upload_url"]);
        assert_eq!((&accepted[0], &accepted[1]["scan_id"]), (&json!(200), &scan["scan_id"]));
        assert_eq!(receiver.wait_for(1)[0].json()["verdict"], "infected");
        assert_eq!(put(&scan["upload_url"])[0], 409, "the page can read a refusal too");
        let closed_route = json!(format!("{}/v1/usage", self.server.url()));
        assert_eq!(put(&closed_route), json!(["TypeError"]));
        self.browser.assert_sound(&["status of 409", "/v1/usage"]);
    }

    fn is_told_why_a_file_was_not_scanned(&self) {
        let browser = &self.browser;
        self.open("/dashboard");
        self.drop_file("huge.bin", &[0; 1024], 1025);
        browser.sees("#outcomes li", "larger than the limit of 1 MiB");
        self.drop_file(&"an-empty-file-with-a-long-name".repeat(6), b"", 1);
        browser.sees("#outcomes li", "Clean");
        browser.sees("#usage", "Quota used up");
        self.drop_file("one-too-many.txt", &unique_file(), 1);
        assert!(browser.sees("#outcomes li", "Quota exceeded").contains("Not scanned"));
        browser.assert_sound(&["status of 429"]);
    }

    fn fits_a_phone(&self) {
        let listed = self.account.get("/v1/scans").ok();
        let scans = listed["scans"].as_array().unwrap().iter();
        let reports = scans.map(|scan| format!("/scans/{}", text(&scan["scan_id"])));
        let pages = ["", "/scans", "/settings", "/settings/plan", "/docs", "/docs/webhooks"];
        self.browser.set_width(360);
        for page in pages.map(String::from).into_iter().chain(reports) {
            self.open(&format!("/dashboard{page}"));
            self.browser.assert_sound(&[]);
        }
        self.browser.set_width(1280);
    }

    fn regenerates_the_key_only_after_confirming(&self) {
        let browser = &self.browser;
        let works =
            |key: &str| self.server.anonymous().with_key(key).get("/v1/usage").status == 200;
        self.open("/dashboard/settings/api-keys");
        browser.sees("#key-prefix", &self.account.key[..16]);
        browser.click("[data-opens=regenerate]");
        browser.sees("dialog", "stops working at once");
        browser.type_into("#regenerate :focus", ENTER);
        assert!(browser.texts("dialog").is_empty(), "Enter must cancel");
        assert!(works(&self.account.key));

        browser.click("[data-opens=regenerate]");
        browser.click("#regenerate .danger");
        let key = browser.sees("#new-key", "cordon_live_");
        assert!(works(&key) && !works(&self.account.key));
        browser.click("[data-copies=new-key]");
        browser.sees("[data-copies=new-key]", "Copied");

        browser.click("nav a[href='/dashboard/scans']");
        browser.sees("h1", "Scans");
        for how in ["back", "refresh"] {
            browser.navigate(how);
            browser.sees("#key-prefix", &key[..16]);
            assert!(!browser.sees("body", "Settings").contains(&key), "shown again after {how}");
        }
        assert!(works(&key) && !self.server.log().contains(&key));
        browser.assert_sound(&[]);
    }

    fn rotates_the_webhook_secret(&self) {
        let browser = &self.browser;
        assert!(browser.texts("#webhook-secret").is_empty());
        browser.click("summary");
        browser.sees("#webhook-secret", &self.account.webhook_secret);
        browser.click("[data-opens=rotate]");
        browser.click("#rotate .danger");
        browser.sees("main", "The previous secret also signs until");
        browser.sees("#done", "was rotated");
        assert_ne!(browser.sees("#new-secret", "whsec_"), self.account.webhook_secret);
        browser.assert_sound(&[]);
    }

    /// Shows that the policy is in force, and that `assert_sound` can fail.
    fn would_notice_a_policy_violation(&self) {
        self.browser.run("document.body.setAttribute('style', 'color: red')", json!([]));
        let check = std::panic::AssertUnwindSafe(|| self.browser.assert_sound(&[]));
        let fault = std::panic::catch_unwind(check).unwrap_err().downcast::<String>().unwrap();
        assert!(fault.contains("Content Security Policy"), "{fault}");
    }
}

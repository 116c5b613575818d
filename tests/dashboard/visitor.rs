//! An HTTP client that keeps cookies and posts forms, as a browser does.

use std::collections::BTreeMap;

use crate::support::*;

pub const PASSWORD: &str = "correct horse bättery+staple&=";
pub const SESSION_COOKIE: &str = "__Host-cordon-session";
/// Runs a script, or at least makes an element, wherever it is not kept as text.
pub const MARKUP: &str = "'><img src=x id=injected onerror=alert(1)>&amp;";

#[derive(Clone)]
pub struct Visitor {
    pub client: Client,
    pub cookies: BTreeMap<String, String>,
}

pub fn email(account: &TestAccount) -> String {
    format!("{}@example.com", account.id.to_lowercase())
}

pub fn setup_link(server: &Server, account: &TestAccount) -> String {
    text(&server.admin().post(&format!("/admin/accounts/{}/invite", account.id)).ok()["url"])
}

pub fn change_account(server: &Server, account: &TestAccount, change: Value) {
    server.admin().send_json("PATCH", &format!("/admin/accounts/{}", account.id), &change).ok();
}

/// Everything that stands between `before` and the next `after`.
pub fn all_between<'a>(page: &'a str, before: &str, after: &str) -> Vec<&'a str> {
    page.split(before).skip(1).map(|rest| rest.split(after).next().unwrap()).collect()
}

impl Visitor {
    pub fn new(server: &Server) -> Self {
        Self { client: server.anonymous(), cookies: BTreeMap::new() }
    }

    /// Sets the account's login through a new link.
    pub fn signed_in(server: &Server, account: &TestAccount) -> Self {
        let mut visitor = Self::new(server);
        let reply = visitor.set_up(&setup_link(server, account), &email(account), PASSWORD);
        assert_eq!(reply.status, 303, "{}", reply.body);
        visitor
    }

    pub fn with_header(&self, name: &str, value: &str) -> Self {
        Self { client: self.client.with_header(name, value), cookies: self.cookies.clone() }
    }

    pub fn send(&mut self, method: &str, target: &str, content_type: &str, body: &[u8]) -> Reply {
        let pairs: Vec<String> =
            self.cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let client = self.client.with_header("cookie", &pairs.join("; "));
        let reply = client.with_header("content-type", content_type).send(method, target, body);
        for header in reply.headers.get_all("set-cookie") {
            let pair = header.to_str().unwrap().split(';').next().unwrap();
            let (name, value) = pair.split_once('=').unwrap();
            self.cookies.insert(name.into(), value.into());
        }
        reply
    }

    pub fn get(&mut self, target: &str) -> Reply {
        self.send("GET", target, "text/plain", b"")
    }

    #[track_caller]
    pub fn page(&mut self, target: &str) -> String {
        let reply = self.get(target);
        assert_eq!(reply.status, 200, "{target}: {}", reply.body);
        reply.body
    }

    pub fn csrf_token(&mut self, page: &str) -> String {
        all_between(&self.page(page), r#"name="csrf" value=""#, "\"")[0].to_owned()
    }

    pub fn post(&mut self, target: &str, fields: &[(&str, &str)]) -> Reply {
        let body =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        self.send("POST", target, "application/x-www-form-urlencoded", body.as_bytes())
    }

    /// Posts with the right CSRF token.
    pub fn submit(&mut self, target: &str, fields: &[(&str, &str)]) -> Reply {
        let csrf = self.csrf_token("/dashboard");
        self.post(target, &[fields, &[("csrf", &csrf)]].concat())
    }

    pub fn set_up(&mut self, link: &str, email: &str, password: &str) -> Reply {
        let token = link.split_once("token=").unwrap().1;
        let fields =
            [("token", token), ("email", email), ("password", password), ("repeated", password)];
        self.submit("/dashboard/setup", &fields)
    }

    pub fn sign_in(&mut self, email: &str, password: &str) -> Reply {
        self.submit("/dashboard/sign-in", &[("email", email), ("password", password)])
    }

    pub fn is_signed_in(&mut self) -> bool {
        self.get("/dashboard/scans").status == 200
    }
}

//! Proxy mode, behind a real nginx that runs deploy/nginx.conf.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command};

use super::tools::*;
use crate::support::*;

/// Cordon and the nginx in front of it.
struct Site {
    server: Server,
    nginx: Child,
    url: String,
    ca_file: PathBuf,
}

impl Site {
    fn start(settings: &[(&str, &str)]) -> Self {
        let port = free_port();
        let url = format!("https://127.0.0.1:{port}");
        let server = Server::with(&[&[("server.base_url", url.as_str())], settings].concat());
        let folder = server.dir.path().join("nginx").display().to_string();
        let Pem { cert, key, .. } = certificate("127.0.0.1", -1, 90);
        put(&server, "nginx/key.pem", key);
        let ca_file = put(&server, "nginx/cert.pem", cert);

        // Only the addresses and the folders differ from the shipped file.
        let mut site = read_project_file("deploy/nginx.conf");
        for (shipped, here) in [
            ("listen 443", format!("listen 127.0.0.1:{port}")),
            ("127.0.0.1:8443", format!("127.0.0.1:{}", server.port)),
            ("/etc/cordon/tls", folder.clone()),
            ("/var/log/nginx", folder.clone()),
        ] {
            assert_has(&site, shipped);
            site = site.replace(shipped, &here);
        }
        let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let main = format!(
            "daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {temp_paths}\n{site}}}"
        );
        let mut nginx = Command::new("nginx");
        nginx.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
        nginx.args(["-p", &folder, "-e", "stderr", "-c"]).arg(put(
            &server,
            "nginx/main.conf",
            main,
        ));
        let mut site = Self { nginx: nginx.spawn().unwrap(), server, url, ca_file };
        wait_until("nginx", || {
            assert!(site.nginx.try_wait().unwrap().is_none(), "nginx exited");
            site.client().try_send("GET", "/healthz", b"").is_ok()
        });
        site
    }

    fn client(&self) -> Client {
        Client::new(&self.url, &fs::read(&self.ca_file).unwrap())
    }

    /// The status and the body, as `STATUS BODY`.
    fn curl(&self, args: &[&str]) -> String {
        let mut curl = Command::new("curl");
        curl.args(["-sS", "--noproxy", "*", "-w", "\n%{http_code}", "--cacert"]).arg(&self.ca_file);
        let out = run(curl.args(args).current_dir(&self.server.dir)).exits(0).out;
        let (body, status) = out.rsplit_once('\n').unwrap();
        format!("{status} {body}")
    }

    fn logs(&self) -> String {
        let read = |name| fs::read_to_string(self.ca_file.with_file_name(name)).unwrap();
        read("cordon.log") + &read("cordon-error.log")
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let _ = self.nginx.kill();
        let _ = self.nginx.wait();
    }
}

const REFUSAL: &str = r#"400 {"error":"HTTPS is required"}"#;

#[test]
fn uploads_of_both_kinds_pass_through_nginx() {
    let mut site =
        Site::start(&[("server.trusted_proxies", "127.0.0.1"), ("upload.max_bytes", "50000000")]);
    let (key, receiver) = (site.server.account("pro").key, Receiver::start());
    let (client, header) = (site.client().with_key(&key), format!("x-api-key: {key}"));
    assert_eq!(client.scan(&eicar())["verdict"], "infected");

    let large = unique_file().repeat(700_000);
    put(&site.server, "large", &large);
    let mut command = scan(&site.server, &key, &["--json", "large"]);
    let line =
        run(command.env("CORDON_URL", &site.url).env("CORDON_CA_FILE", &site.ca_file)).json();
    assert_eq!(line["report"]["file"]["hash"], sha256(&large));

    let created =
        client.send_json("POST", "/v1/scan", &json!({"webhook_url": receiver.url()})).ok();
    let upload_url = text(&created["upload_url"]);
    assert!(upload_url.starts_with(&site.url), "{upload_url}");
    assert_has(&site.curl(&["--http2", "-T", "large", &upload_url]), "200 {");
    assert_eq!(receiver.wait_for(1)[0].json()["file_hash"], sha256(&large));

    put(&site.server, "too-large", [&large[..], &large[..]].concat());
    let refused = site.curl(&[
        "-H",
        &header,
        "-F",
        "file=@too-large",
        &format!("{}/v1/scan?wait=1", site.url),
    ]);
    assert_has(&refused, r#"413 {"error":"File is too large"#);

    // nginx would log the whole URL of a request that finds Cordon away.
    site.server.kill();
    assert_eq!(site.client().send("PUT", &upload_url, b"x").status, 502);
    wait_until("nginx's log", || site.logs().contains("\" 502 "));
    assert!(!site.logs().contains(upload_url.rsplit('=').next().unwrap()), "{}", site.logs());
}

#[test]
fn only_a_listed_proxy_can_vouch_for_https() {
    let site = Site::start(&[("server.trusted_proxies", "127.0.0.1")]);
    let direct = format!("http://127.0.0.1:{}/healthz", site.server.port);
    let claim = "x-forwarded-proto: https";
    assert_has(&site.curl(&["-H", claim, &direct]), "200 ");
    assert_eq!(site.curl(&["--interface", "127.0.0.2", "-H", claim, &direct]), REFUSAL);
    assert_eq!(site.curl(&["-H", "x-forwarded-proto: https, http", &direct]), REFUSAL);
    assert_eq!(site.curl(&[&direct]), REFUSAL);
    assert_eq!(site.curl(&["-H", claim, &site.url.replace("https", "http")]), REFUSAL);
}

#[test]
fn nginx_itself_is_refused_unless_it_is_listed() {
    for proxies in ["", "127.0.0.2"] {
        let site = Site::start(&[("server.trusted_proxies", proxies)]);
        assert_eq!(site.client().get("/healthz").error(400), "HTTPS is required");
    }
}

//! DokuWiki as Debian ships it, in a browser, behind the docs' nginx recipe and a gateway.

use super::*;
use crate::dashboard::browser::{Browser, ENTER};
use crate::operations::tools::{Pem, certificate};

/// Only its settings and its data are the test's own.
fn start_wiki(server: &Server) -> Program {
    let (home, port) = (server.dir.path().join("wiki").display().to_string(), free_port());
    for folder in
        "attic cache index locks log media media_attic media_meta meta pages tmp".split(' ')
    {
        std::fs::create_dir_all(format!("{home}/data/{folder}")).unwrap();
    }
    let settings = format!(
        "<?php $conf['savedir'] = '{home}/data'; $conf['useacl'] = 1; $conf['updatecheck'] = 0; $conf['dnslookups'] = 0;"
    );
    put(server, "wiki/local.php", settings);
    put(server, "wiki/mime.local.conf", "txt text/plain\n");
    put(server, "wiki/acl.auth.php", "* @ALL 1\n* @user 16\n");
    // This is the MD5 of "password".
    put(
        server,
        "wiki/users.auth.php",
        "editor:5f4dcc3b5aa765d61d8327deb882cf99:Editor:editor@example.com:user\n",
    );
    let preload = put(server, "wiki/preload.php", format!("<?php define('DOKU_CONF', '{home}/');"));
    let mut php = Command::new("php");
    php.args([
        "-d",
        &format!("auto_prepend_file={}", preload.display()),
        "-d",
        &format!("session.save_path={home}"),
    ]);
    Program::start(
        php.args(["-t", "/usr/share/dokuwiki", "-S", &format!("127.0.0.1:{port}")]),
        port,
    )
}

fn start_nginx(server: &Server, gateway: u16) -> Program {
    let (folder, port) = (server.dir.path().join("nginx").display().to_string(), free_port());
    let Pem { cert, key, .. } = certificate("127.0.0.1", -1, 90);
    put(server, "nginx/key.pem", key);
    put(server, "nginx/cert.pem", cert);
    let site = recipe("docs/gateway.md", "nginx")
        .replace("listen 443", &format!("listen 127.0.0.1:{port}"))
        .replace("127.0.0.1:8080", &format!("127.0.0.1:{gateway}"))
        .replace("/etc/nginx/tls", &folder);
    let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"));
    let main = format!(
        "daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {}\n{site}}}",
        temp_paths.concat()
    );
    let main = put(server, "nginx/main.conf", main);
    Program::start(
        Command::new("nginx").args(["-p", &folder, "-e", "stderr", "-c"]).arg(main),
        port,
    )
}

#[test]
fn a_wiki_works_unchanged_and_stores_only_the_clean_upload() {
    let mut server = Server::prepare(&[]);
    let wiki = start_wiki(&server);
    let gateway = add_gateway(&mut server, "wiki", &wiki.url());
    server.launch();
    let (nginx, browser) = (start_nginx(&server, gateway), Browser::start());
    let open =
        |query: &str| browser.open(&format!("https://127.0.0.1:{}/doku.php?{query}", nginx.port));
    open("do=login");
    browser.type_into("input[name=u]", "editor");
    browser.type_into("input[name=p]", &format!("password{ENTER}"));
    browser.sees("#dokuwiki__usertools", "Editor");

    open("id=start&do=edit");
    browser.type_into("#wiki__text", "Written through **the gateway**, in Zürich.");
    browser.click("#edbtn__save");
    browser.sees(".page strong", "the gateway");
    let account = default_account(&server).0;
    assert_eq!(account.scans_used(), 0);

    for (name, file, outcome) in
        [("photo.jpg", sample("benign.jpg"), "success"), ("note.txt", eicar(), "fail")]
    {
        open("do=media&tab_files=upload");
        browser.choose_file(".qq-uploader input[type=file]", &put(&server, name, file));
        browser.click("#mediamanager__upload_button");
        browser.sees(&format!(".qq-upload-{outcome}"), name);
    }
    let stored = std::fs::read_dir(server.dir.path().join("wiki/data/media")).unwrap();
    let stored = Vec::from_iter(stored.map(|entry| std::fs::read(entry.unwrap().path()).unwrap()));
    assert!(stored == [sample("benign.jpg")] && account.scans_used() == 2);
}

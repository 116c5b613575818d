//! Peers that hold connections open, answer twice, or do not answer.

use std::net::{TcpListener, TcpStream};

use crate::reliability::serve_under;
use crate::support::*;

fn webhook_of(account: &Client, url: &str) -> Value {
    let id = account.start_scan(&unique_file(), &[("webhook_url", url)]);
    eventually("an attempt", || account.report(&id)["webhook"]["attempts"].get(0).cloned())
}

#[test]
fn idle_connections_without_a_key_cannot_use_up_the_descriptors() {
    let mut server = Server::prepare(&[]);
    server
        .launch_command(serve_under(&server, &["sh", "-c", r#"ulimit -n 400 && exec "$@""#, "sh"]));
    server.wait_until_ready();
    let account = server.account("pro");
    account.scan(&unique_file());
    let idle: Vec<TcpStream> =
        (0..500).map(|_| TcpStream::connect(("127.0.0.1", server.port)).unwrap()).collect();
    // The kernel lists how many connections a listening socket has yet to accept.
    let listener = format!(":{:04X} 00000000:0000 0A ", server.port);
    wait_until("the server has accepted them all", || {
        let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let queues = sockets.split_once(&listener).unwrap().1.split(' ').next().unwrap();
        let open = std::fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().count();
        assert!(open < 300, "{open} descriptors are open");
        queues.ends_with(":00000000")
    });
    for client in [&*account, &server.anonymous().with_key(&account.key)] {
        assert_eq!(
            client.scan(&[sample("benign.jpg"), unique_file()].concat())["verdict"],
            "clean"
        );
    }
    drop(idle);
}

#[test]
fn a_webhook_is_judged_by_its_own_final_reply() {
    let receiver = Receiver::raw(|delivery, stream| {
        for interim in
            ["100 Continue\r\n", "102 Processing\r\n", "103 Early Hints\r\nlink: </a>\r\n"]
        {
            write!(stream, "HTTP/1.1 {interim}\r\n")?;
            stream.flush()?;
        }
        write!(
            stream,
            "HTTP/1.1 {} Final\r\ncontent-length: 0\r\n\r\n",
            &delivery.target["/hook?".len()..]
        )
    });
    let server = Server::start();
    let account = server.account("pro");
    for status in [200, 500, 200, 403, 201] {
        assert_eq!(webhook_of(&account, &format!("{}?{status}", receiver.url()))["status"], status);
    }
}

#[test]
fn a_silent_ipv6_address_does_not_use_up_the_attempt() {
    let (receiver, mut server) =
        (Receiver::start(), Server::prepare(&[("webhook.allow_networks", "127.0.0.0/8,::1/128")]));
    let _silent = TcpListener::bind(("::1", receiver.port)).unwrap();
    std::fs::write(server.dir.path().join("hosts"), "::1 localhost\n127.0.0.1 localhost\n")
        .unwrap();
    let unshare = if rustix::process::geteuid().is_root() { "-m" } else { "-mr" };
    let with_hosts = r#"mount --bind hosts /etc/hosts && exec "$@""#;
    server
        .launch_command(serve_under(&server, &["unshare", unshare, "sh", "-c", with_hosts, "sh"]));
    server.wait_until_ready();
    let attempt =
        webhook_of(&server.account("pro"), &format!("https://localhost:{}/hook", receiver.port));
    assert_eq!(attempt["status"], 200, "{attempt}");
}

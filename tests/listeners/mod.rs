//! The ways in for programs that cannot be changed, with real programs on both sides.

mod bodies;
mod clamd;
mod differential;
mod gateway;
mod icap;
mod wiki;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::operations::tools::{assert_has, put, read_project_file, run};
use crate::policies::set_policy;
use crate::support::*;

/// A server on loopback, which ends with its test.
struct Program {
    child: Child,
    port: u16,
}

impl Program {
    fn start(command: &mut Command, port: u16) -> Self {
        let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
        let child = command.env("PATH", path).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let mut program = Self { child: child.expect("run scripts/install-deps --tests"), port };
        wait_until("the program", || {
            assert!(program.child.try_wait().unwrap().is_none(), "{command:?} exited");
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        program
    }

    /// `file` is one of those in the folder `applications`.
    fn application(file: &str, folder: &Path) -> Self {
        let (port, script) = (free_port(), fixture_path("../listeners/applications").join(file));
        let (mut python, mut node, mut php) = (python(), node(), Command::new("php"));
        let command = match file {
            "app.py" => python.arg(script).arg(port.to_string()),
            "app.cjs" => node.arg(script).arg(port.to_string()),
            _ => {
                php.args(["-d", "display_errors=0", "-S", &format!("127.0.0.1:{port}")]).arg(script)
            }
        };
        Self::start(command.current_dir(folder), port)
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
        let _ = self.child.wait();
    }
}

/// The Express application behind a gateway, with an ICAP service beside it.
struct Site {
    server: Server,
    application: Program,
    account: Client,
    /// Of the gateway.
    port: u16,
    visitor: Client,
    icap_port: u16,
}

impl Site {
    fn start(settings: &[(&str, &str)]) -> Self {
        let mut server = Server::prepare(settings);
        let (application, icap_port) =
            (Program::application("app.cjs", server.dir.path()), free_port());
        let port = add_gateway(&mut server, "app", &application.url());
        server.set("icap.listen", format!("127.0.0.1:{icap_port}"));
        server.launch();
        let account = default_account(&server).0;
        Self { server, application, account, port, visitor: plain_client(port), icap_port }
    }

    fn post(&self, target: &str, content_type: &str, body: impl AsRef<[u8]>) -> Reply {
        self.visitor.with_header("content-type", content_type).send("POST", target, body.as_ref())
    }

    /// How many requests have reached the application.
    fn arrivals(&self) -> Value {
        plain_client(self.application.port).get("/requests").ok()
    }
}

fn node() -> Command {
    let mut node = Command::new("node");
    node.env("NODE_PATH", model_dir().join("../test-clients/node_modules"));
    node
}

/// Gives its port.
fn add_gateway(server: &mut Server, name: &str, upstream: &str) -> u16 {
    let port = free_port();
    server.set(&format!("gateways.{name}.listen"), format!("127.0.0.1:{port}"));
    server.set(&format!("gateways.{name}.upstream"), upstream);
    port
}

fn plain_client(port: u16) -> Client {
    Client::new(&format!("http://127.0.0.1:{port}"), RECEIVER_CERT.cert.pem().as_bytes())
}

/// The account that the first start made, and its address in the admin API.
fn default_account(server: &Server) -> (Client, String) {
    let id = text(&server.admin().get("/admin/accounts").ok()["accounts"][0]["account_id"]);
    let path = format!("/admin/accounts/{id}");
    let key = text(&server.admin().post(&format!("{path}/regenerate-key")).ok()["api_key"]);
    (server.anonymous().with_key(&key), path)
}

/// Sends the bytes, and reads until the other side closes.
fn exchange(port: u16, request: impl AsRef<[u8]>) -> String {
    let (mut socket, mut reply) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), Vec::new());
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(request.as_ref()).unwrap();
    socket.read_to_end(&mut reply).unwrap();
    String::from_utf8_lossy(&reply).into_owned()
}

/// A refusal's status and the code of its first reason.
#[track_caller]
fn refusal(reply: &Reply) -> String {
    format!("{} {}", reply.status, reply.json()["reasons"][0]["code"].as_str().unwrap_or("none"))
}

/// A block of code in the docs, by its language.
fn recipe(page: &str, language: &str) -> String {
    let page = read_project_file(page);
    page.split(&format!("```{language}\n")).nth(1).unwrap().split("```").next().unwrap().to_owned()
}

//! HTTP/1.1 written by hand, for requests that no client library would send.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use ureq::http::{HeaderMap, HeaderName};

use crate::support::*;

pub struct Wire(BufReader<StreamOwned<ClientConnection, TcpStream>>);

impl Wire {
    pub fn connect(server: &Server) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(server.ca_file()).unwrap()).unwrap();
        let tls = ClientConfig::builder_with_provider(cordon_actors::crypto_provider());
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let name = "127.0.0.1".try_into().unwrap();
        let connection = ClientConnection::new(Arc::new(tls.with_no_client_auth()), name).unwrap();
        let socket = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(StreamOwned::new(connection, socket)))
    }

    /// `target` is a path or a whole URL, and each of `headers` a whole line.
    pub fn head(&mut self, method: &str, target: &str, headers: &[&str]) -> &mut Self {
        let path = &target[target.find("/v1/").unwrap()..];
        let lines = [&["Host: localhost"], headers].concat().join("\r\n");
        self.bytes(format!("{method} {path} HTTP/1.1\r\n{lines}\r\n\r\n").as_bytes())
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.get_mut().write_all(bytes).unwrap();
        self.0.get_mut().flush().unwrap();
        self
    }

    /// One chunk of a chunked body, which the server's parsers get as one piece. An empty one
    /// ends the body.
    pub fn chunk(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes(&[format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat())
    }

    /// Ends the sending side politely, wherever the body has got to.
    pub fn hang_up(&mut self) {
        self.0.get_mut().conn.send_close_notify();
        self.0.get_mut().flush().unwrap();
        self.0.get_mut().sock.shutdown(std::net::Shutdown::Write).unwrap();
        let _ = self.0.read_to_end(&mut Vec::new());
    }

    pub fn reply(&mut self) -> Reply {
        read_reply(&mut self.0)
    }
}

pub fn read_reply(stream: &mut impl BufRead) -> Reply {
    let mut lines = stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    let status = lines.next().unwrap().split(' ').nth(1).unwrap().parse().unwrap();
    let header = |line: String| {
        let (name, value) = line.split_once(": ").unwrap();
        (name.parse::<HeaderName>().unwrap(), value.parse().unwrap())
    };
    let headers: HeaderMap = lines.map(header).collect();
    let mut body = vec![0; headers["content-length"].to_str().unwrap().parse().unwrap()];
    stream.read_exact(&mut body).unwrap();
    Reply { status, headers, body: String::from_utf8(body.clone()).unwrap(), bytes: body }
}

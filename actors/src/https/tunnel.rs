//! A connection through the operator's HTTP proxy.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use cordon_engines::HttpProxy;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const MAX_HEAD_BYTES: usize = 16 << 10;

/// `target` is a host and a port.
pub(super) async fn open(proxy: &HttpProxy, target: &str) -> io::Result<TcpStream> {
    let unreached = |error: io::Error| io::Error::other(format!("server.proxy: {error}"));
    let mut stream =
        TcpStream::connect(format!("{}:{}", proxy.host, proxy.port)).await.map_err(unreached)?;
    let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n");
    if let Some((user, password)) = &proxy.login {
        let login = BASE64_STANDARD.encode(format!("{user}:{}", password.expose()));
        request += &format!("Proxy-Authorization: Basic {login}\r\n");
    }
    stream.write_all(format!("{request}\r\n").as_bytes()).await?;
    // The destination says nothing until it is spoken to, so this cannot read past the head.
    let mut head = Vec::new();
    while head.len() < MAX_HEAD_BYTES && stream.read_buf(&mut head).await? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut reply = httparse::Response::new(&mut headers);
        match (reply.parse(&head).map_err(io::Error::other)?.is_complete(), reply.code) {
            (true, Some(200..300)) => return Ok(stream),
            (true, Some(status)) => {
                return Err(io::Error::other(format!("server.proxy answered {status}")));
            }
            _ => {}
        }
    }
    Err(io::Error::other("server.proxy gave no answer"))
}

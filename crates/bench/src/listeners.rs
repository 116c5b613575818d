//! The gateway and ICAP, with an application that only reads what it is sent.

use std::time::Duration;

use anyhow::ensure;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::files::Template;
use crate::http::{form_around_file, head};
use crate::load::{Samples, median_ms, seconds_for};
use crate::server::{Server, free_port};
use crate::speed::IN_FLIGHT;

const REQUESTS: usize = 2000;
const ENTRY: &[u8] =
    br#"{"title": "A note", "text": "Nothing here is a file.", "tags": ["a", "b"]}"#;

/// The ports of each.
pub struct Listeners {
    application: u16,
    gateway: u16,
    icap: u16,
}

struct Client(BufReader<TcpStream>);

impl Listeners {
    pub async fn add_to(server: &mut Server) -> anyhow::Result<Self> {
        let ports = Self {
            application: serve_application().await?,
            gateway: free_port()?,
            icap: free_port()?,
        };
        server.set(
            "CORDON_GATEWAYS__APP__UPSTREAM",
            format!("http://127.0.0.1:{}", ports.application),
        );
        for (section, port) in [("GATEWAYS__APP", ports.gateway), ("ICAP", ports.icap)] {
            server.set(&format!("CORDON_{section}__LISTEN"), format!("127.0.0.1:{port}"));
            server.set(&format!("CORDON_{section}__SCAN_TYPES"), "virus,nsfw");
        }
        Ok(ports)
    }

    pub async fn gateway_seconds(&self, files: &[Vec<u8>]) -> anyhow::Result<f64> {
        let (content_type, before, after) = form_around_file(&[]);
        let before = before.replace("\"file\"", "\"file\"; filename=\"file\"");
        let upload = async |client: &mut Client, file: &Vec<u8>| {
            client.post(&content_type, &[before.as_bytes(), file, after.as_bytes()]).await
        };
        seconds_for(Client::many(self.gateway).await?, files, upload).await
    }

    pub async fn icap_seconds(&self, files: &[Vec<u8>]) -> anyhow::Result<f64> {
        let scan = async |client: &mut Client, file: &Vec<u8>| client.ask_icap(&[file]).await;
        seconds_for(Client::many(self.icap).await?, files, scan).await
    }

    pub async fn print_delays(&self, rounds: usize) -> anyhow::Result<()> {
        for (title, body) in [("no body", &[][..]), ("JSON that has no file", &[ENTRY])] {
            let time = async |port: u16| {
                let mut client = Client::connect(port).await?;
                median_ms(REQUESTS, Duration::ZERO, async || {
                    client.post("application/json", body).await
                })
                .await
            };
            let mut added = Samples::default();
            for _ in 0..rounds {
                added.0.push(time(self.gateway).await? - time(self.application).await?);
            }
            println!("The gateway adds {added} ms to a request with {title}");
        }
        Ok(())
    }

    pub async fn print_memory(&self, server: &Server) -> anyhow::Result<()> {
        let piece = Template::random(1 << 20);
        let file = vec![&piece.0[..]; 1024];
        server.reset_peak_memory();
        let before = server.resident_megabytes();
        Client::connect(self.gateway).await?.post("application/octet-stream", &file).await?;
        Client::connect(self.icap).await?.ask_icap(&file).await?;
        let rise = server.own_peak_megabytes() - before;
        println!(
            "1 GiB through the gateway, and then ICAP, raised resident memory by {rise:.1} MB"
        );
        Ok(())
    }
}

impl Client {
    async fn connect(port: u16) -> anyhow::Result<Self> {
        let socket = TcpStream::connect(("127.0.0.1", port)).await?;
        socket.set_nodelay(true)?;
        Ok(Self(BufReader::new(socket)))
    }

    async fn many(port: u16) -> anyhow::Result<Vec<Self>> {
        futures_util::future::try_join_all((0..IN_FLIGHT).map(|_| Self::connect(port))).await
    }

    async fn post(&mut self, content_type: &str, body: &[&[u8]]) -> anyhow::Result<()> {
        self.expect_204(&[&[head("POST", "/", "", content_type, body).as_bytes()], body].concat())
            .await
    }

    async fn ask_icap(&mut self, file: &[&[u8]]) -> anyhow::Result<()> {
        let length: usize = file.iter().map(|piece| piece.len()).sum();
        let start = format!(
            "RESPMOD /avscan ICAP/1.0\r\nAllow: 204\r\nEncapsulated: res-body=0\r\n\r\n{length:x}\r\n"
        );
        self.expect_204(&[&[start.as_bytes()], file, &[b"\r\n0\r\n\r\n"]].concat()).await
    }

    async fn expect_204(&mut self, request: &[&[u8]]) -> anyhow::Result<()> {
        for piece in request {
            self.0.write_all(piece).await?;
        }
        let reply = self.read_head().await?;
        ensure!(reply.contains(" 204 "), "{reply}");
        Ok(())
    }

    async fn read_head(&mut self) -> anyhow::Result<String> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(self.0.read_line(&mut head).await? > 0, "the connection closed");
        }
        Ok(head)
    }

    async fn answer_requests(mut self) -> anyhow::Result<()> {
        loop {
            let head = self.read_head().await?.to_lowercase();
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
            let mut body = (&mut self.0).take(length.map_or(Ok(0), str::parse)?);
            tokio::io::copy(&mut body, &mut tokio::io::sink()).await?;
            self.0.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await?;
        }
    }
}

async fn serve_application() -> anyhow::Result<u16> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let port = listener.local_addr()?.port();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(Client(BufReader::with_capacity(64 << 10, socket)).answer_requests());
        }
    });
    Ok(port)
}

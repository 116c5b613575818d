//! An ICAP service, which proxies and file servers ask about the bodies that they carry.

mod message;

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix_web::error::PayloadError;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::StatusCode;
use http::header::CONTENT_LENGTH;
use ipnet::IpNet;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufStream};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};

use self::message::{Chunk, Chunks, Head, Request};
use super::bodies::{self, CheckedBody, Message, Refusal, SCAN_IDS};
use super::clamd::replies::{Answer, own_name};
use super::sockets::{self, Port};
use super::{Stop, Submitter};

pub(super) const MAX_CLIENTS: usize = 1024;
const SERVICE: &str = "avscan";
const BUFFER_BYTES: usize = 64 << 10;
/// How long the rest of a refused body is read. Many clients read no reply until they have sent it.
const DRAIN_TIME: Duration = Duration::from_secs(10);
/// After the last reply, so that a reset does not overtake it.
const LINGER_TIME: Duration = Duration::from_secs(2);

struct Service {
    submitter: Submitter,
    stop: Stop,
}

type Connection = BufStream<TcpStream>;

#[derive(Default)]
struct Reply {
    status: &'static str,
    headers: Vec<String>,
    /// The HTTP message inside it is a `req` or a `res`.
    kind: &'static str,
    head: Option<Head>,
    body: Option<BoxStream<'static, io::Result<Bytes>>>,
    /// Some of the request is unread, so no other can follow it.
    is_last: bool,
}

pub(super) fn start(
    submitter: Submitter,
    address: &str,
    allowed: &[IpNet],
    stop: Stop,
) -> io::Result<()> {
    let port = Port::bind(address, allowed)?;
    tracing::info!(address, "taking ICAP clients");
    let service = Service { submitter, stop: stop.clone() };
    stop.spawn_listener(async move || {
        let (service, room) = (Rc::new(service), Arc::new(Semaphore::new(MAX_CLIENTS)));
        let converse = |(stream, _)| service.clone().converse(stream);
        sockets::serve(room, async || port.accept().await, converse).await;
    });
    Ok(())
}

impl Service {
    async fn converse(self: Rc<Self>, stream: TcpStream) -> io::Result<()> {
        let mut connection = BufStream::with_capacity(BUFFER_BYTES, BUFFER_BYTES, stream);
        loop {
            tokio::select! {
                waiting = connection.fill_buf() => if waiting?.is_empty() { return Ok(()) },
                () = sleep(self.submitter.stall_limit) => return Ok(()),
                () = self.stop.signalled() => return Ok(()),
            }
            let reply =
                self.answer(&mut connection).await.unwrap_or_else(|error| match error.kind() {
                    io::ErrorKind::TimedOut => {
                        Reply::error("408 Request Timeout", "The request stalled")
                    }
                    _ => Reply::error("400 Bad Request", &format!("Malformed request: {error}")),
                });
            let is_last = reply.is_last;
            self.send(&mut connection, reply).await?;
            if is_last {
                connection.shutdown().await?;
                let _ =
                    timeout(LINGER_TIME, tokio::io::copy(&mut connection, &mut tokio::io::sink()))
                        .await;
                return Ok(());
            }
        }
    }

    async fn answer(&self, connection: &mut Connection) -> io::Result<Reply> {
        let request = timeout(self.submitter.stall_limit, Request::read(connection)).await??;
        let (method, url) = (request.icap.word(0), request.icap.word(1));
        if request.icap.word(2) != "ICAP/1.0" {
            return Ok(Reply::error("505 ICAP Version Not Supported", "The version is ICAP/1.0"));
        }
        if url.split('?').next().and_then(|path| path.rsplit('/').next()) != Some(SERVICE) {
            return Ok(Reply::error(
                "404 ICAP Service Not Found",
                &format!("The service is {SERVICE}"),
            ));
        }
        let lists = |name: &str, word: &str| {
            let values = request
                .icap
                .headers
                .get_all(name)
                .into_iter()
                .filter_map(|list| list.to_str().ok());
            values
                .flat_map(|list| list.split(','))
                .any(|item| item.trim().eq_ignore_ascii_case(word))
        };
        let (allows_204, asks_to_close) = (lists("allow", "204"), lists("connection", "close"));
        let reply = match method.as_str() {
            "OPTIONS" => Reply { is_last: request.has_body, ..Reply::options() },
            "REQMOD" | "RESPMOD" => self.adapt(connection, request, allows_204).await?,
            _ => Reply::error(
                "501 Method Not Implemented",
                "The methods are OPTIONS, REQMOD and RESPMOD",
            ),
        };
        Ok(Reply { is_last: reply.is_last || asks_to_close, ..reply })
    }

    async fn adapt(
        &self,
        connection: &mut Connection,
        request: Request,
        allows_204: bool,
    ) -> io::Result<Reply> {
        let Request { icap, http_request, http_response, has_body } = request;
        let asked =
            http_request.as_ref().map(|head| (head.word(0), head.word(1), head.headers.clone()));
        let (method, target, asked_headers) = asked.unwrap_or_default();
        let (kind, message, mut head) = match icap.word(0).as_str() {
            "REQMOD" => {
                ("req", Message::Request { method: &method, target: &target }, http_request)
            }
            _ => ("res", Message::Response, http_response),
        };
        let mut is_previewing = icap.headers.contains_key("preview");
        let (mut checked, mut is_last) = (Ok(CheckedBody::default()), false);
        if has_body {
            let (sender, mut receiver) = mpsc::channel(1);
            let body = bodies::payload(stream::poll_fn(move |task| receiver.poll_recv(task)));
            let mut no_headers = http::HeaderMap::new();
            let headers = head.as_mut().map_or(&mut no_headers, |head| &mut head.headers);
            let reading = self.read_body(connection, sender, &mut is_previewing);
            let checking =
                async { Ok(bodies::check(&self.submitter, message, headers, body).await) };
            (is_last, checked) = tokio::try_join!(reading, checking)?;
        }
        let reply = match checked {
            Ok(checked) => {
                let ids = Some(checked.scan_ids.join(", ")).filter(|ids| !ids.is_empty());
                let headers = Vec::from_iter(ids.map(|ids| format!("{SCAN_IDS}: {ids}")));
                if !checked.is_changed && (allows_204 || is_previewing) {
                    Reply { status: "204 No Content", headers, ..Reply::default() }
                } else {
                    let body = has_body.then(|| checked.into_chunks());
                    Reply { status: "200 OK", headers, kind, head, body, is_last }
                }
            }
            Err(refusal) => {
                refusal.log(&self.submitter.section);
                Reply::refusal(&refusal, &asked_headers)
            }
        };
        Ok(Reply { is_last, ..reply })
    }

    /// Hands the body to its check, and asks for the rest after a preview. Tells whether some is left unread.
    async fn read_body(
        &self,
        connection: &mut Connection,
        check: mpsc::Sender<Result<Bytes, PayloadError>>,
        is_previewing: &mut bool,
    ) -> io::Result<bool> {
        let reading = async {
            let mut chunks = Chunks::default();
            loop {
                match timeout(self.submitter.stall_limit, chunks.next(connection)).await?? {
                    Chunk::Data(data) => drop(check.send(Ok(data)).await),
                    Chunk::End { ieof: false } if *is_previewing && !check.is_closed() => {
                        *is_previewing = false;
                        self.write(connection, b"ICAP/1.0 100 Continue\r\n\r\n").await?;
                        connection.flush().await?;
                    }
                    Chunk::End { .. } => return Ok(false),
                }
            }
        };
        let given_up = async {
            check.closed().await;
            sleep(DRAIN_TIME).await;
        };
        tokio::select! {
            outcome = reading => outcome,
            () = given_up => Ok(true),
        }
    }

    async fn send(&self, connection: &mut Connection, reply: Reply) -> io::Result<()> {
        let Reply { status, mut headers, kind, head, body, is_last } = reply;
        let head = head.as_ref().map(Head::to_bytes).unwrap_or_default();
        let head_section = if head.is_empty() { String::new() } else { format!("{kind}-hdr=0, ") };
        let body_kind = if body.is_some() { kind } else { "null" };
        headers.push(format!(
            "ISTag: \"cordon-{:016x}\"",
            self.submitter.cordon.engines_fingerprint()
        ));
        headers.extend(is_last.then(|| "Connection: close".to_owned()));
        headers.push(format!("Encapsulated: {head_section}{body_kind}-body={}", head.len()));
        let lines = format!("ICAP/1.0 {status}\r\n{}\r\n\r\n", headers.join("\r\n"));
        self.write(connection, &[lines.as_bytes(), &head].concat()).await?;
        if let Some(mut chunks) = body {
            while let Some(chunk) = chunks.try_next().await? {
                self.write(connection, format!("{:x}\r\n", chunk.len()).as_bytes()).await?;
                self.write(connection, &chunk).await?;
                self.write(connection, b"\r\n").await?;
            }
            self.write(connection, b"0\r\n\r\n").await?;
        }
        timeout(self.submitter.stall_limit, connection.flush()).await?
    }

    async fn write(&self, connection: &mut Connection, bytes: &[u8]) -> io::Result<()> {
        for piece in bytes.chunks(BUFFER_BYTES) {
            timeout(self.submitter.stall_limit, connection.write_all(piece)).await??;
        }
        Ok(())
    }
}

impl Reply {
    fn options() -> Self {
        let headers = [
            "Methods: REQMOD, RESPMOD",
            "Service: Cordon",
            "Allow: 204",
            "Preview: 4096",
            "Transfer-Preview: *",
            "Options-TTL: 60",
            &format!("Max-Connections: {MAX_CLIENTS}"),
        ];
        Self { status: "200 OK", headers: headers.map(String::from).into(), ..Self::default() }
    }

    fn error(status: &'static str, cause: &str) -> Self {
        Self {
            status,
            headers: vec![format!("X-Cordon-Error: {cause}")],
            is_last: true,
            ..Self::default()
        }
    }

    /// Some clients look only at `X-Infection-Found`, so every refusal of a body has it.
    fn refusal(refusal: &Refusal, asked: &http::HeaderMap) -> Self {
        let first = &refusal.reasons[0];
        if matches!(refusal.status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS)
        {
            return Self::error("503 Service Unavailable", &first.message);
        }
        let threat = match refusal.scan.as_deref().map(Answer::of) {
            Some(Answer::Found(name)) => {
                name.replace(|sign: char| sign.is_control() || sign == ';', "_")
            }
            _ => own_name("Refused", first.code),
        };
        // Type 0 is a virus, and type 2 any other breach of the rules.
        let kind = if first.code == "virus" { 0 } else { 2 };
        let mut headers =
            vec![format!("X-Infection-Found: Type={kind}; Resolution=2; Threat={threat};")];
        headers.extend(refusal.scan.iter().map(|scan| format!("{SCAN_IDS}: {}", scan.key.scan)));
        let (mut page, text) = refusal.response(asked).into_parts();
        page.headers.insert(CONTENT_LENGTH, text.len().into());
        let head = Head { first_line: b"HTTP/1.1 403 Forbidden".into(), headers: page.headers };
        let body = stream::iter([Ok(text.into())]).boxed();
        Self {
            status: "200 OK",
            headers,
            kind: "res",
            head: Some(head),
            body: Some(body),
            is_last: false,
        }
    }
}

//! Mixed scans while the server and its clamd are killed, then an account of every one.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::{Args, ValueEnum};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::Setup;
use crate::files::{Template, eicar, in_repository};
use crate::http::{Connection, Endpoint, Reply};
use crate::receiver::Receiver;
use crate::server::{Server, arguments, send};

const CLIENTS: usize = 12;
const ACCOUNTS: usize = 3;

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 10_000)]
    scans: usize,
    /// Two of every three are of the server, and the rest of its clamd
    #[arg(long, default_value_t = 150)]
    kills: usize,
    /// The run fails if it has not ended by then
    #[arg(long, default_value_t = 1800)]
    limit_secs: u64,
    /// Run one part, not both
    #[arg(long)]
    only: Option<Part>,
    /// The budget of the full-size part
    #[arg(long, default_value_t = 4096)]
    memory_mib: u64,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Kills,
    FullSize,
}

struct Kind {
    bytes: Vec<u8>,
    verdict: &'static str,
    /// How many in a hundred scans are of this kind.
    share: usize,
    /// A repeated file meets the cache, or its twin in flight.
    repeated: bool,
}

struct Request {
    kind: usize,
    accepted_as: Option<String>,
}

struct Soak {
    kinds: Vec<Kind>,
    accounts: Vec<Endpoint>,
    receiver: Receiver,
    /// Each is sent until it is answered if it has an idempotency key, and once if not.
    requests: RefCell<Vec<Request>>,
    accepted: Cell<usize>,
    killing: Cell<bool>,
    server_kills: Cell<usize>,
}

fn kinds() -> anyhow::Result<Vec<Kind>> {
    let sample = |name: &str| fs::read(in_repository("tests/fixtures/samples").join(name));
    let kind = |bytes: Vec<u8>, verdict, share, repeated| Kind { bytes, verdict, share, repeated };
    Ok(vec![
        kind(Template::random(4096).0, "clean", 55, false),
        kind(Template::random(600_000).0, "clean", 5, false),
        kind(eicar(), "infected", 20, false),
        kind(b"the same note".to_vec(), "clean", 8, true),
        kind(eicar(), "infected", 4, true),
        kind(sample("benign.jpg")?, "clean", 3, false),
        kind(sample("explicit.png")?, "nsfw", 2, false),
        kind(sample("album.zip")?, "nsfw", 1, false),
        kind([sample("violence.png")?, eicar()].concat(), "mixed", 2, false),
    ])
}

pub async fn run(setup: &Setup, options: &Options) -> anyhow::Result<()> {
    let parts = async {
        if options.only != Some(Part::FullSize) {
            soak(setup, options).await?;
        }
        if options.only != Some(Part::Kills) {
            crate::full_size::soak(setup, options.memory_mib).await?;
        }
        Ok(())
    };
    timeout(Duration::from_secs(options.limit_secs), parts)
        .await
        .context("the soak ran out of time")?
}

async fn soak(setup: &Setup, options: &Options) -> anyhow::Result<()> {
    let (started, mut server) = (Instant::now(), Server::prepare(setup)?);
    let receiver = Receiver::start(&mut server).await?;
    server.start().await?;
    let accounts =
        futures_util::future::try_join_all((0..ACCOUNTS).map(|_| server.new_account())).await?;
    let soak = Soak {
        kinds: kinds()?,
        accounts,
        receiver,
        requests: RefCell::default(),
        accepted: Cell::new(0),
        killing: Cell::new(true),
        server_kills: Cell::new(0),
    };

    let clients = futures_util::future::try_join_all(
        (0..CLIENTS).map(|client| soak.client(client % ACCOUNTS, options.scans)),
    );
    let (_, mut children) =
        futures_util::future::try_join(clients, soak.kill(&mut server, options)).await?;

    let mut admin = server.admin()?.connect().await?;
    let check = loop {
        let check = admin.get("/admin/check").await?.json()?;
        if check["unfinished_scans"] == 0 && check["pending_webhooks"] == 0 {
            break check;
        }
        sleep(Duration::from_millis(500)).await;
    };
    let mut faults = soak.audit().await?;
    children.extend(server.descendants().into_iter().map(|pid| (pid, arguments(pid))));
    server.stop(Signal::TERM)?;
    sleep(Duration::from_secs(1)).await;
    let survives = |(pid, line): &&(u32, Vec<String>)| !line.is_empty() && arguments(*pid) == *line;
    faults.insert("leftover processes", children.iter().filter(survives).count());
    faults.insert("leftover files", leftover_files(&server)?);
    faults.insert(
        "inconsistent records",
        check["problem_count"].as_u64().context("no count")? as usize,
    );

    println!(
        "{} scans stored ({} acknowledged), {} kills of Cordon and {} of clamd, in {} s",
        check["scans"],
        soak.accepted.get(),
        soak.server_kills.get(),
        options.kills / 3,
        started.elapsed().as_secs()
    );
    faults.iter().for_each(|(fault, count)| println!("{count:>6} {fault}"));
    ensure!(faults.values().all(|count| *count == 0), "the soak found faults");
    Ok(())
}

fn leftover_files(server: &Server) -> anyhow::Result<usize> {
    let count =
        |folder: &str| fs::read_dir(server.data_dir().join(folder)).map_or(0, Iterator::count);
    let beside_data = fs::read_dir(server.dir.path())?.flatten().map(|entry| entry.file_name());
    let strays = beside_data
        .filter(|name| !["data", "log", "receiver.pem"].iter().any(|known| name == known));
    Ok(count("spool") + count("scratch") + strays.count())
}

impl Soak {
    /// Returns every child process that a killed server had.
    async fn kill(
        &self,
        server: &mut Server,
        options: &Options,
    ) -> anyhow::Result<Vec<(u32, Vec<String>)>> {
        let mut children = Vec::new();
        for kill in 1..=options.kills {
            // Each kill lands under load, and they are spread over the whole run.
            let due = (options.scans * kill / (options.kills + 1)).max(self.accepted.get() + 10);
            while self.accepted.get() < due || server.clamd().is_none() {
                sleep(Duration::from_millis(fastrand::u64(1..20))).await;
            }
            sleep(Duration::from_millis(fastrand::u64(..200))).await;
            children.extend(server.descendants().into_iter().map(|pid| (pid, arguments(pid))));
            if kill % 3 == 0 {
                send(server.clamd().context("clamd vanished")?, Signal::KILL);
            } else {
                self.kill_server(server)?;
                // Now and then once more, in the middle of its recovery.
                if kill % 10 == 1 {
                    let _ =
                        timeout(Duration::from_millis(fastrand::u64(1..100)), server.start()).await;
                    self.kill_server(server)?;
                }
                server.start().await?;
            }
        }
        self.killing.set(false);
        Ok(children)
    }

    fn kill_server(&self, server: &mut Server) -> anyhow::Result<()> {
        self.server_kills.set(self.server_kills.get() + 1);
        server.stop(Signal::KILL)
    }

    async fn client(&self, account: usize, scans: usize) -> anyhow::Result<()> {
        let mut connection = None;
        while self.accepted.get() < scans || self.killing.get() {
            let mut draw = fastrand::usize(..100);
            let kind = self
                .kinds
                .iter()
                .position(|kind| draw.checked_sub(kind.share).map(|rest| draw = rest).is_none());
            let kind = kind.context("the shares do not add up")?;
            let number = self.requests.borrow().len();
            self.requests.borrow_mut().push(Request { kind, accepted_as: None });
            if let Some(id) =
                self.submit(&mut connection, account, number, &self.kinds[kind]).await?
            {
                self.requests.borrow_mut()[number].accepted_as = Some(id);
                self.accepted.set(self.accepted.get() + 1);
            }
        }
        Ok(())
    }

    /// `None` if the server died before answering a request that must not be repeated.
    async fn submit(
        &self,
        connection: &mut Option<Connection>,
        account: usize,
        number: usize,
        kind: &Kind,
    ) -> anyhow::Result<Option<String>> {
        let stamp = if kind.repeated { String::new() } else { format!("\n{number}") };
        let file = [&kind.bytes, stamp.as_bytes()];
        let (metadata, endpoint) = (json!({"request": number}), &self.accounts[account]);
        let (mode, wait) = (fastrand::u8(..10), if fastrand::bool() { "?wait=1" } else { "" });
        let (is_presigned, has_key) = (mode < 2, mode < 6);
        let key = if has_key { format!("idempotency-key: {number}\r\n") } else { String::new() };
        let post = async |connection: &mut Connection| {
            connection.headers = format!("{}{key}", endpoint.headers);
            if is_presigned {
                return connection
                    .send_json(
                        "POST",
                        "/v1/scan",
                        &json!({"webhook_url": self.receiver.url, "metadata": metadata}),
                    )
                    .await;
            }
            connection
                .submit(
                    wait,
                    &[("webhook_url", &self.receiver.url), ("metadata", &metadata.to_string())],
                    &file,
                )
                .await
        };
        let Some(reply) = call(connection, endpoint, has_key, post).await else { return Ok(None) };
        if is_presigned {
            let url = reply.field("upload_url")?;
            let target = &url[url.find("/v1/").context("no path")?..];
            let put = async |connection: &mut Connection| {
                connection.send("PUT", target, "application/octet-stream", &file).await
            };
            // 409: an earlier PUT succeeded, and its reply was lost.
            let status = call(connection, endpoint, true, put).await.map(|reply| reply.status);
            ensure!(matches!(status, Some(200 | 409)), "a PUT got {status:?}");
        }
        reply.field("scan_id").map(Some)
    }

    async fn audit(&self) -> anyhow::Result<BTreeMap<&'static str, usize>> {
        let (mut verdicts, mut charges) = (HashMap::<String, Value>::new(), 0);
        for account in &self.accounts {
            let (mut connection, mut cursor) = (account.connect().await?, Some(String::new()));
            charges += connection.get("/v1/usage").await?.json()?["scans_used"]
                .as_u64()
                .context("no usage")? as usize;
            while let Some(after) = cursor {
                let page = connection.get(&format!("/v1/scans?limit=1000{after}")).await?.json()?;
                let scans = page["scans"].as_array().into_iter().flatten();
                verdicts.extend(scans.map(|scan| {
                    (
                        scan["scan_id"].as_str().unwrap_or_default().to_owned(),
                        scan["verdict"].clone(),
                    )
                }));
                cursor = page["next_cursor"].as_str().map(|next| format!("&cursor={next}"));
            }
        }
        let (requests, deliveries) = (self.requests.borrow(), self.receiver.deliveries());
        let acknowledged = requests.iter().filter_map(|request| request.accepted_as.as_ref());
        let lost = acknowledged.filter(|id| !verdicts.contains_key(*id)).count();
        let (mut twice, mut wrong, mut missing) = (charges.abs_diff(verdicts.len()), 0, 0);
        let mut seen = HashSet::new();
        for (id, verdict) in &verdicts {
            let Some(all @ [(_, body), ..]) = deliveries.get(id).map(Vec::as_slice) else {
                missing += 1;
                continue;
            };
            let number = body["metadata"]["request"].as_u64().context("no metadata")? as usize;
            twice += usize::from(!seen.insert(number));
            let agree = body["verdict"] == *verdict && all.iter().all(|(_, other)| other == body);
            if !agree || verdict != self.kinds[requests[number].kind].verdict {
                wrong += 1;
                if wrong <= 10 {
                    eprintln!(
                        "{id}: expected {}, got {verdict}",
                        self.kinds[requests[number].kind].verdict
                    );
                }
            }
        }
        let unknown = deliveries.keys().filter(|id| !verdicts.contains_key(*id)).count();
        Ok(BTreeMap::from([
            ("lost", lost + unknown),
            ("charged twice", twice),
            ("wrong verdicts", wrong),
            ("missing webhooks", missing),
        ]))
    }
}

/// Reconnects as needed. Without `repeat`, a request that was sent but not answered gives `None`.
async fn call(
    connection: &mut Option<Connection>,
    endpoint: &Endpoint,
    repeat: bool,
    request: impl AsyncFn(&mut Connection) -> anyhow::Result<Reply>,
) -> Option<Reply> {
    loop {
        let Some(open) = connection else {
            sleep(Duration::from_millis(20)).await;
            *connection = endpoint.connect().await.ok();
            continue;
        };
        match request(open).await {
            Ok(reply) => return Some(reply),
            Err(_) => *connection = None,
        }
        if !repeat {
            return None;
        }
    }
}

//! clamd's commands, and a strict reading of its replies.

use std::cell::Cell;
use std::io::{self, Read, Write};
use std::time::{Duration, SystemTime};

use clamav_client::TransportProtocol;

use super::alerts::Alert;
use super::connection::{Address, Exchange, ExchangeError, TICK};

const CHUNK_BYTES: usize = 64 * 1024;
const MAX_NAME_BYTES: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Reply {
    Clean,
    Alert(Alert),
    /// An error, or nonsense.
    Other(String),
}

impl Reply {
    pub fn parse(raw: &[u8]) -> Result<Self, ExchangeError> {
        let text = String::from_utf8_lossy(raw);
        let Some(line) = text.strip_suffix('\0') else { return Err(ExchangeError::Dropped) };
        if line == "stream: OK" {
            return Ok(Self::Clean);
        }
        if line.starts_with("INSTREAM size limit exceeded. ERROR") {
            return Ok(Self::Alert(Alert::OverLimit("StreamMaxLength".into())));
        }
        // libclamav refuses to allocate a size that a file merely claims, and would do so again.
        if line == "stream: Can't allocate memory ERROR" {
            return Ok(Self::Alert(Alert::OverLimit("memory".into())));
        }
        let name = line.strip_prefix("stream: ").and_then(|rest| rest.strip_suffix(" FOUND"));
        let Some(name) = name.filter(|name| !name.is_empty() && !name.contains(char::is_control))
        else {
            return Ok(Self::Other(shorten(line).escape_debug().to_string()));
        };
        Ok(Self::Alert(Alert::of(shorten(name))))
    }
}

fn shorten(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_NAME_BYTES)]
}

pub(super) fn scan(
    address: &Address,
    bytes: &[u8],
    keep_waiting: &dyn Fn() -> bool,
) -> Result<Reply, ExchangeError> {
    let raw = Exchange::run(address, keep_waiting, |exchange| {
        clamav_client::scan_buffer(bytes, exchange, Some(CHUNK_BYTES))
    })?;
    Reply::parse(&raw)
}

/// clamav-client takes only files and buffers, and a part is neither.
pub(super) fn scan_reader(
    address: &Address,
    content: &mut dyn Read,
    keep_waiting: &dyn Fn() -> bool,
) -> Result<Reply, ExchangeError> {
    let raw = Exchange::run(address, keep_waiting, |exchange| {
        let (mut stream, mut chunk) = (exchange.connect()?, vec![0; 4 + CHUNK_BYTES]);
        stream.write_all(b"zINSTREAM\0")?;
        loop {
            let length = content.read(&mut chunk[4..])?;
            chunk[..4].copy_from_slice(&(length as u32).to_be_bytes());
            stream.write_all(&chunk[..4 + length])?;
            // An empty chunk has ended the stream.
            if length == 0 {
                let mut reply = Vec::new();
                return stream.read_to_end(&mut reply).map(|_| reply);
            }
        }
    })?;
    Reply::parse(&raw)
}

pub(super) fn ping(
    address: &Address,
    keep_waiting: &dyn Fn() -> bool,
) -> Result<(), ExchangeError> {
    let reply = Exchange::run(address, keep_waiting, |exchange| clamav_client::ping(exchange))?;
    if reply == clamav_client::PONG {
        Ok(())
    } else {
        Err(ExchangeError::Refused(io::Error::other("what answers there is not a clamd")))
    }
}

/// What `VERSION` tells. Custom signatures do not show in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Version {
    /// Such as `ClamAV 1.4.3/27700`.
    pub text: String,
    /// The daily database's number.
    pub daily: Option<u64>,
    pub built_at: Option<SystemTime>,
}

impl Version {
    /// A clamd that refuses the command gives no sign either way.
    pub fn lacks_official(&self) -> bool {
        self.daily.is_none() && self.text != "ClamAV"
    }
}

pub(super) fn version(
    address: &Address,
    keep_waiting: &dyn Fn() -> bool,
) -> Result<Version, ExchangeError> {
    // A clamd can be set to refuse the command.
    let raw =
        match Exchange::run(address, keep_waiting, |exchange| clamav_client::get_version(exchange))
        {
            Err(ExchangeError::Dropped) => Vec::new(),
            other => other?,
        };
    let text = String::from_utf8_lossy(&raw);
    let mut fields = text.trim_end_matches(['\0', '\n']).split('/');
    let is_program = |name: &&str| {
        name.starts_with("ClamAV ") && name.len() <= 40 && !name.contains(char::is_control)
    };
    let program = fields.next().filter(is_program).unwrap_or("ClamAV");
    let daily = fields.next().and_then(|number| number.parse().ok());
    Ok(Version {
        text: daily.map_or_else(|| program.into(), |number: u64| format!("{program}/{number}")),
        daily,
        built_at: fields.next().and_then(parse_date),
    })
}

/// The date is in clamd's own time zone, which is taken for UTC.
fn parse_date(text: &str) -> Option<SystemTime> {
    let date = jiff::civil::DateTime::strptime("%a %b %e %H:%M:%S %Y", text).ok()?;
    let unix_secs = jiff::tz::Offset::UTC.to_timestamp(date).ok()?.as_second();
    Some(SystemTime::UNIX_EPOCH + Duration::from_secs(unix_secs.try_into().ok()?))
}

/// A time limit counted in the connection's ticks. Unlike a clock it stands still while this
/// process is suspended or starved, which is no fault of clamd's.
pub(super) struct TickTimeout {
    limit: Duration,
    waited: Cell<Duration>,
}

impl TickTimeout {
    pub fn new(limit: Duration) -> Self {
        Self { limit, waited: Cell::default() }
    }

    pub fn tick(&self) -> bool {
        self.waited.set(self.waited.get() + TICK);
        self.waited.get() <= self.limit
    }

    pub fn renew(&self) {
        self.waited.take();
    }
}

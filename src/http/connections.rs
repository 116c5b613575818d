//! The cap on open connections. At the cap, a newcomer takes the place of the least deserving.

use std::collections::HashMap;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix_web::HttpRequest;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// Time enough for a client to finish its handshake and show a key.
const GRACE: Duration = Duration::from_secs(2);

/// How one connection is being used. The listener attaches it to each of its requests.
pub struct OpenConnection {
    usage: Mutex<Usage>,
    evicted: Notify,
}

#[derive(Clone, Copy)]
struct Usage {
    /// Whether a request on it has shown a key, a token, a session or a signature.
    is_authenticated: bool,
    requests: usize,
    /// When it opened or, once authenticated, was last used.
    since: Instant,
}

pub struct Connections {
    most: usize,
    open: Mutex<HashMap<RawFd, Arc<OpenConnection>>>,
}

/// A place in the table, given up when dropped.
pub struct Admitted {
    table: Arc<Connections>,
    socket: RawFd,
    connection: Arc<OpenConnection>,
}

/// Counts a request as under way until it is dropped.
pub(super) struct InUse(Arc<OpenConnection>);

impl Usage {
    /// The lowest is evicted first. `None` for one that is serving a known caller.
    fn eviction_rank(self) -> Option<(u8, Instant)> {
        match (self.is_authenticated, self.requests) {
            (false, _) if self.since.elapsed() > GRACE => Some((0, self.since)),
            (true, 0) => Some((1, self.since)),
            (false, _) => Some((2, self.since)),
            (true, _) => None,
        }
    }
}

impl Connections {
    pub fn new(most: usize) -> Arc<Self> {
        Arc::new(Self { most, open: Mutex::default() })
    }

    /// `None` if every connection is serving a known caller.
    pub fn admit(self: &Arc<Self>, socket: RawFd) -> Option<Admitted> {
        let mut open = self.open.lock();
        if open.len() >= self.most {
            let ranks = open
                .iter()
                .filter_map(|(socket, other)| Some((other.usage.lock().eviction_rank()?, *socket)));
            let (_, least) = ranks.min()?;
            open.remove(&least)?.evicted.notify_one();
        }
        let usage =
            Mutex::new(Usage { is_authenticated: false, requests: 0, since: Instant::now() });
        let connection = Arc::new(OpenConnection { usage, evicted: Notify::new() });
        open.insert(socket, connection.clone());
        Some(Admitted { table: Arc::clone(self), socket, connection })
    }

    pub fn get(&self, socket: RawFd) -> Option<Arc<OpenConnection>> {
        self.open.lock().get(&socket).cloned()
    }
}

impl Admitted {
    pub async fn until_evicted(&self) {
        self.connection.evicted.notified().await;
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        // The socket has closed already, so its number may be another's by now.
        let mut open = self.table.open.lock();
        if open.get(&self.socket).is_some_and(|held| Arc::ptr_eq(held, &self.connection)) {
            open.remove(&self.socket);
        }
    }
}

impl InUse {
    pub(super) fn by(request: &HttpRequest) -> Option<Self> {
        let connection: &Arc<OpenConnection> = request.conn_data()?;
        connection.usage.lock().requests += 1;
        Some(Self(Arc::clone(connection)))
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        let mut usage = self.0.usage.lock();
        usage.requests -= 1;
        if usage.is_authenticated {
            usage.since = Instant::now();
        }
    }
}

/// The request has shown a credential.
pub fn mark_authenticated(request: &HttpRequest) {
    if let Some(connection) = request.conn_data::<Arc<OpenConnection>>() {
        connection.usage.lock().is_authenticated = true;
    }
}

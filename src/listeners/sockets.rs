//! Accepting a listener's clients.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A TCP port that only some networks may use.
pub(super) struct Port {
    listener: TcpListener,
    allowed: Vec<IpNet>,
}

impl Port {
    pub(super) fn bind(address: &str, allowed: &[IpNet]) -> io::Result<Self> {
        let socket = crate::server::bind(address)?;
        socket.set_nonblocking(true)?;
        Ok(Self { listener: TcpListener::from_std(socket)?, allowed: allowed.to_vec() })
    }

    pub(super) async fn accept(&self) -> io::Result<(TcpStream, IpAddr)> {
        loop {
            let (stream, address) = self.listener.accept().await?;
            let client = address.ip().to_canonical();
            if self.allowed.iter().any(|network| network.contains(&client)) {
                return stream.set_nodelay(true).map(|()| (stream, client));
            }
            let port = self.listener.local_addr()?.port();
            tracing::info!(%client, port, "a client is not in its listener's allow_networks");
        }
    }
}

/// Gives each client a task. While there is no room, further ones wait in the kernel's queue.
pub(super) async fn serve<Client, Task: Future + 'static>(
    room: Arc<Semaphore>,
    accept: impl AsyncFn() -> io::Result<Client>,
    converse: impl Fn(Client) -> Task,
) {
    while let Ok(place) = room.clone().acquire_owned().await {
        match accept().await.map(&converse) {
            Ok(task) => drop(actix_rt::spawn(async move { drop((task.await, place)) })),
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

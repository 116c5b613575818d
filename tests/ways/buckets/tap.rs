//! Stands between Cordon and a store, to count its requests and to hold one up.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;

use crate::support::PATIENCE;

type Trap = (String, mpsc::Sender<Held>);

#[derive(Clone, Default)]
pub struct Tap {
    pub port: u16,
    requests: Arc<Mutex<Vec<String>>>,
    trap: Arc<Mutex<Option<Trap>>>,
}

/// A request that has not reached the store. If this is dropped, it never does.
pub struct Held(mpsc::Sender<()>);

impl Held {
    pub fn release(self) {
        self.0.send(()).unwrap();
    }
}

impl Tap {
    pub fn before(store_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let tap = Self { port: listener.local_addr().unwrap().port(), ..Self::default() };
        let serving = tap.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (tap, Ok(store)) =
                    (serving.clone(), TcpStream::connect(("127.0.0.1", store_port)))
                else {
                    continue;
                };
                let (mut replies, mut back) =
                    (store.try_clone().unwrap(), client.try_clone().unwrap());
                std::thread::spawn(move || {
                    (std::io::copy(&mut replies, &mut back), back.shutdown(Shutdown::Both))
                });
                std::thread::spawn(move || {
                    (tap.relay(&client, &store), store.shutdown(Shutdown::Both))
                });
            }
        });
        tap
    }

    fn relay(&self, client: &TcpStream, mut store: &TcpStream) -> Option<()> {
        let mut client = BufReader::new(client);
        loop {
            let head: Vec<String> = client
                .by_ref()
                .lines()
                .map_while(Result::ok)
                .take_while(|it| !it.is_empty())
                .collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
            let mut body = vec![0; length.map_or(0, |it| it.parse().unwrap())];
            client.read_exact(&mut body).ok()?;
            let line = head.first()?;
            self.requests.lock().push(line.clone());
            let trap = self.trap.lock().take_if(|(start, _)| line.starts_with(&*start));
            if let Some((_, sprung)) = trap {
                let (release, released) = mpsc::channel();
                sprung.send(Held(release)).ok()?;
                released.recv().ok()?;
            }
            store.write_all(&[head.join("\r\n").as_bytes(), b"\r\n\r\n", &body].concat()).ok()?;
        }
    }

    /// Holds the first request that begins like this, once `cause` has run.
    pub fn hold(&self, start: &str, cause: impl FnOnce()) -> Held {
        let (sprung, held) = mpsc::channel();
        *self.trap.lock() = Some((start.into(), sprung));
        cause();
        held.recv_timeout(PATIENCE)
            .unwrap_or_else(|_| panic!("no {start} in {:#?}", self.requests()))
    }

    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().clone()
    }
}

//! An HTTP server on loopback, in place of the model hub and the signature mirror.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub struct Web {
    pub url: String,
    requests: Arc<AtomicUsize>,
}

impl Web {
    /// `answer` gets the path and the number of earlier requests, and gives the whole response.
    pub fn serve(answer: impl Fn(&str, usize) -> Vec<u8> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let web = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let requests = web.requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else {
                    continue;
                };
                let _ = stream.write_all(&answer(path, requests.fetch_add(1, Ordering::SeqCst)));
            }
        });
        web
    }

    /// Accepts a request and never answers.
    pub fn silent() -> Self {
        Self::serve(|_, _| {
            loop {
                std::thread::park();
            }
        })
    }

    pub fn requests(&self) -> usize {
        self.requests.load(Ordering::SeqCst)
    }
}

/// Each extra header ends with `\r\n`.
pub fn response(status: u16, headers: &str, body: &[u8]) -> Vec<u8> {
    let head = format!(
        "HTTP/1.1 {status} Status\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n",
        body.len()
    );
    [head.as_bytes(), body].concat()
}

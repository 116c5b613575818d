//! The engines with nothing around them.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::ensure;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::Setup;
use crate::files::{Template, in_repository, stamp};
use crate::load::rate;

const CHUNK_BYTES: usize = 64 << 10;

/// One file as an INSTREAM command, framed ahead of time so that framing costs the baseline nothing.
pub struct RawClamd<'a> {
    socket: &'a Path,
    framed: Vec<u8>,
}

fn frame(chunk: &[u8]) -> Vec<u8> {
    [&(chunk.len() as u32).to_be_bytes(), chunk].concat()
}

impl<'a> RawClamd<'a> {
    pub fn new(socket: &'a Path, file: &Template) -> Self {
        let chunks = file.0.chunks(CHUNK_BYTES).flat_map(frame);
        Self { socket, framed: b"zINSTREAM\0".iter().copied().chain(chunks).collect() }
    }

    pub async fn scan(&self) -> anyhow::Result<()> {
        let mut stream = UnixStream::connect(self.socket).await?;
        let end: Vec<u8> = [frame(&stamp()), frame(&[])].concat();
        if self.framed.len() < CHUNK_BYTES {
            stream.write_all(&[&self.framed[..], &end].concat()).await?;
        } else {
            stream.write_all(&self.framed).await?;
            stream.write_all(&end).await?;
        }
        let mut reply = [0_u8; 256];
        let length: usize = stream.read(&mut reply).await?;
        ensure!(
            &reply[..length] == b"stream: OK\0",
            "clamd said {}",
            reply[..length].escape_ascii()
        );
        Ok(())
    }

    pub async fn rate(&self, in_flight: usize, time: Duration) -> anyhow::Result<f64> {
        rate(vec![(); in_flight], time, async |()| self.scan().await).await
    }

    /// Each gets several turns, so that a slow moment of the machine does not rule out the best.
    pub async fn best_concurrency(&self, turn: Duration) -> anyhow::Result<usize> {
        let mut totals: [(usize, f64); 5] = [2, 4, 8, 16, 32].map(|in_flight| (in_flight, 0.0));
        for _ in 0..5 {
            for (in_flight, total) in &mut totals {
                *total += self.rate(*in_flight, turn).await?;
            }
        }
        totals.sort_by(|(_, one), (_, other)| other.total_cmp(one));
        Ok(totals[0].0)
    }
}

fn python(setup: &Setup, arguments: &[&OsStr]) -> anyhow::Result<String> {
    let script = in_repository("crates/bench/baseline.py");
    let output = Command::new(&setup.python).arg(script).args(arguments).output()?;
    ensure!(output.status.success(), "baseline.py: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

pub fn make_photos(setup: &Setup, folder: &Path) -> anyhow::Result<()> {
    let source = in_repository("tests/fixtures/samples/benign.jpg");
    python(setup, &["photos".as_ref(), source.as_ref(), folder.as_ref()]).map(drop)
}

pub fn pillow_rate(setup: &Setup, photo: &Path, time: Duration) -> anyhow::Result<f64> {
    let (model, seconds) =
        (setup.models.join("image-safety-classifier-s.onnx"), time.as_secs_f64().to_string());
    Ok(python(setup, &["run".as_ref(), model.as_ref(), photo.as_ref(), seconds.as_ref()])?
        .trim()
        .parse()?)
}

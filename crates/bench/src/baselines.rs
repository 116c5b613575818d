//! What Cordon is compared with: the engines with nothing around them, and a plain script.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::ensure;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::Setup;
use crate::files::{in_repository, output_of};

const CHUNK_BYTES: usize = 64 << 10;

/// Frames a file as an INSTREAM command ahead of time, so that framing costs the baseline nothing.
pub fn instream(file: &[u8]) -> Vec<u8> {
    let frame = |chunk: &[u8]| [&(chunk.len() as u32).to_be_bytes(), chunk].concat();
    let chunks = file.chunks(CHUNK_BYTES).chain([&[][..]]).flat_map(frame);
    b"zINSTREAM\0".iter().copied().chain(chunks).collect()
}

pub async fn is_clean_to_clamd(socket: &Path, instream: &[u8]) -> anyhow::Result<bool> {
    let mut stream = UnixStream::connect(socket).await?;
    stream.write_all(instream).await?;
    let mut reply = [0_u8; 256];
    let length = stream.read(&mut reply).await?;
    Ok(&reply[..length] == b"stream: OK\0")
}

pub async fn require_clean(socket: &Path, instream: &[u8]) -> anyhow::Result<()> {
    ensure!(is_clean_to_clamd(socket, instream).await?, "a clean file was not OK to clamd");
    Ok(())
}

/// Without clamd's socket, the script only classifies.
pub fn script_seconds(
    setup: &Setup,
    clamd: Option<&Path>,
    files: &[PathBuf],
) -> anyhow::Result<f64> {
    let mut python = Command::new(&setup.python);
    python.arg(in_repository("crates/bench/baseline.py"));
    python.arg(setup.models.join("image-safety-classifier-s.onnx"));
    python.arg(clamd.unwrap_or(Path::new("-"))).args(files);
    Ok(String::from_utf8(output_of(&mut python)?)?.trim().parse()?)
}

pub fn ffmpeg_seconds(videos: &[PathBuf]) -> anyhow::Result<f64> {
    let started = Instant::now();
    for video in videos {
        let mut ffmpeg = Command::new("ffmpeg");
        output_of(ffmpeg.args(["-v", "error", "-i"]).arg(video).args(["-an", "-f", "null", "-"]))?;
    }
    Ok(started.elapsed().as_secs_f64())
}

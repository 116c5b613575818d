//! Fetches a model, and puts it in place whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use crate::HttpProxy;
use crate::background::Signal;
use crate::fingerprint::sha256_hex;

/// An ONNX file is one protobuf message, which cannot be larger.
const MAX_MODEL_BYTES: u64 = 2 << 30;
const STALL_TIMEOUT: Duration = Duration::from_secs(20);
const CHUNK_BYTES: u64 = 64 * 1024;

/// The only part of a URL that is shown, since the rest may hold a token.
pub(super) fn host_of(url: &str) -> Option<String> {
    let uri: ureq::http::Uri = url.parse().ok()?;
    uri.host()
        .filter(|host| !host.is_empty() && matches!(uri.scheme_str(), Some("http" | "https")))
        .map(str::to_owned)
}

pub(super) fn download(
    url: &str,
    sha256: &str,
    target: &Path,
    proxy: Option<&HttpProxy>,
    signal: &Signal,
) -> io::Result<()> {
    let folder = target.parent().unwrap_or(Path::new("."));
    let in_folder = |error: io::Error| {
        io::Error::other(format!("cannot write in {}: {error}", folder.display()))
    };
    fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder)).map_err(in_folder)?;
    // Held in memory, as loading it needs anyway, so that a crash leaves no partial file.
    let model = fetch(url, proxy, signal)?;
    let found = sha256_hex(&model);
    if found != sha256 {
        return Err(io::Error::other(format!(
            "what it sent has the SHA-256 {found}, not {sha256}"
        )));
    }
    store(&model, folder, target).map_err(in_folder)
}

fn fetch(url: &str, proxy: Option<&HttpProxy>, signal: &Signal) -> io::Result<Vec<u8>> {
    let agent = crate::https_agent();
    let mut request = agent.get(url).config().timeout_per_read(Some(STALL_TIMEOUT));
    if let Some(proxy) = proxy {
        request = request.proxy(Some(proxy.for_agent().map_err(io::Error::other)?));
    }
    let response = request.build().call().map_err(io::Error::other)?;
    if response.status() != 200 {
        return Err(io::Error::other(format!("it answered {}", response.status())));
    }
    let body = response.into_body();
    // indicatif draws nothing unless standard error is a terminal.
    let bar = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
    if let Ok(style) =
        ProgressStyle::with_template("NSFW model {wide_bar} {bytes}/{total_bytes} {eta}")
    {
        bar.set_style(style);
    }
    let (mut reader, mut model) = (bar.wrap_read(body.into_reader()), Vec::new());
    while reader.by_ref().take(CHUNK_BYTES).read_to_end(&mut model)? > 0 {
        if signal.is_stopped() || model.len() as u64 > MAX_MODEL_BYTES {
            return Err(io::Error::other("the download was given up before its end"));
        }
    }
    Ok(model)
}

fn store(model: &[u8], folder: &Path, target: &Path) -> io::Result<()> {
    let mut file =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o644)).tempfile_in(folder)?;
    file.write_all(model)?;
    file.as_file().sync_all()?;
    file.persist(target)?;
    File::open(folder)?.sync_all()
}

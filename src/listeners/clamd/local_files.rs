//! Opening the files that a client names, only within `clamd_listener.roots`.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use futures_util::{Stream, stream};
use rustix::fs::{Mode, OFlags};
use tokio::task::spawn_blocking;
use walkdir::WalkDir;

type Opened = (PathBuf, io::Result<File>);

/// The file at this path, or each regular file below this folder. Links below it are passed over,
/// as clamd does.
pub(super) fn find(path: PathBuf, roots: Arc<[PathBuf]>) -> impl Stream<Item = Opened> {
    let files = std::iter::once(path).flat_map(move |path| walk(path, roots.clone()));
    stream::unfold(files, async |mut files| {
        spawn_blocking(move || Some((files.next()?, files))).await.ok()?
    })
}

fn walk(path: PathBuf, roots: Arc<[PathBuf]>) -> Box<dyn Iterator<Item = Opened> + Send> {
    let is_folder = |handle: File| handle.metadata().is_ok_and(|found| found.is_dir());
    if !locate(&path, &roots).is_ok_and(is_folder) {
        let file = open(&path, &roots);
        return Box::new(std::iter::once((path, file)));
    }
    Box::new(WalkDir::new(&path).into_iter().filter_map(move |entry| match entry {
        Ok(entry) if entry.file_type().is_file() => {
            Some((entry.path().to_owned(), open(entry.path(), &roots)))
        }
        Ok(_) => None,
        Err(error) => Some((error.path().unwrap_or(&path).to_owned(), Err(error.into()))),
    }))
}

fn open(path: &Path, roots: &[PathBuf]) -> io::Result<File> {
    let handle = regular(locate(path, roots)?)?;
    File::open(proc_path(&handle))
}

pub(super) fn regular(file: File) -> io::Result<File> {
    match file.metadata()?.is_file() {
        true => Ok(file),
        false => Err(io::Error::other("It is not a regular file")),
    }
}

/// A handle that cannot read, so that no pipe or device is opened. The kernel says where the handle
/// leads, so a link that changes meanwhile gains nothing.
fn locate(path: &Path, roots: &[PathBuf]) -> io::Result<File> {
    let outside = || io::Error::other("It is not within clamd_listener.roots");
    let is_within = |path: &Path| {
        let mut real_roots = roots.iter().filter_map(|root| root.canonicalize().ok());
        real_roots.any(|root| path.starts_with(root))
    };
    match rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).map(File::from) {
        Ok(handle) if is_within(&fs::read_link(proc_path(&handle))?) => Ok(handle),
        // The cause would tell a client which files there are outside the roots.
        Err(error)
            if is_within(path) && !path.components().any(|part| part == Component::ParentDir) =>
        {
            Err(error.into())
        }
        _ => Err(outside()),
    }
}

fn proc_path(handle: &File) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}

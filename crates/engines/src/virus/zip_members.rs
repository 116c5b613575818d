//! The sizes that a zip states for its members.

use std::fs::File;
use std::io::{BufReader, Cursor, Read, Seek};

use crate::Input;

/// `None` if the input is not a zip. Only its directory is read; nothing is unpacked.
pub(super) fn largest_bytes(input: Input<'_>) -> Option<u64> {
    match input {
        Input::Bytes(bytes) => largest_in(Cursor::new(bytes)),
        Input::File(path) => largest_in(BufReader::new(File::open(path).ok()?)),
    }
}

fn largest_in(content: impl Read + Seek) -> Option<u64> {
    let mut archive = zip::ZipArchive::new(content).ok()?;
    (0..archive.len()).filter_map(|index| Some(archive.by_index_raw(index).ok()?.size())).max()
}

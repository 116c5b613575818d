//! Tar archives.

use std::collections::VecDeque;
use std::io::{self, Cursor, Read};

use tar::{Archive, Entry, EntryType};

use super::read_trailing;
use crate::bytes::Fields;
use crate::walk::{Fault, Outcome, Reach, Walker};

const BLOCK_BYTES: usize = 512;

pub(in crate::formats) fn read(walker: &mut Walker, bytes: &[u8]) -> Outcome {
    let broken = Fault::broken("tar archive");
    let mut archive = Archive::new(Cursor::new(bytes));
    // Archives that were joined with `cat` go on after the first one's closing blocks of zeros.
    archive.set_ignore_zeros(true);
    let (mut end, mut reach) = (0, Reach::Scanned);
    for entry in archive.entries_with_seek().map_err(&broken)? {
        let has_closed = bytes.has(end, &[0; BLOCK_BYTES]);
        let mut entry = match entry {
            Ok(entry) => entry,
            Err(_) if has_closed => {
                let rest = bytes.after(end);
                let zeros = rest.iter().take_while(|&&byte| byte == 0).count();
                return read_trailing(walker, rest.after(zeros - zeros % BLOCK_BYTES));
            }
            Err(error) => return Err(broken(error)),
        };
        let (start, size) = (entry.raw_file_position() as usize, entry.size() as usize);
        let stored_size = entry.header().entry_size().map_or(size, |size| size as usize);
        let kind = entry.header().entry_type();
        // ClamAV stops at the closing blocks, and loses its place where a size is overridden.
        if has_closed || stored_size != size {
            reach = Reach::Hidden;
        }
        let taken = if kind.is_gnu_sparse() { stored_size } else { size };
        end = start.saturating_add(taken).min(bytes.len()).next_multiple_of(BLOCK_BYTES);
        if size == 0 {
            continue;
        }
        let name = pax_value(&mut entry, "GNU.sparse.name")
            .unwrap_or_else(|| String::from_utf8_lossy(&entry.path_bytes()).into_owned());
        let content = bytes.after(start).up_to(taken);
        walker.enter(&name, |walker| {
            if !read_sparse(walker, &mut entry, content)? {
                let is_file = kind == EntryType::Regular || kind == EntryType::XGlobalHeader;
                walker.read_content(if is_file { reach } else { Reach::Hidden }, content.into())?;
            }
            if content.len() < taken {
                return Err(Fault::undecodable("the tar archive is cut short"));
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// Reads a file that was stored without its runs of zeros. Returns false for any other.
fn read_sparse<R: Read>(
    walker: &mut Walker,
    entry: &mut Entry<'_, R>,
    stored: &[u8],
) -> Outcome<bool> {
    if entry.header().entry_type().is_gnu_sparse() {
        walker.check_stated_size(entry.size())?;
        return walker.read_stream(Reach::Hidden, entry).map(|()| true);
    }
    if pax_value(entry, "GNU.sparse.size").is_some() {
        return Err(Fault::undecodable("sparse files in the old pax forms are not read"));
    }
    let Some(size) = pax_value(entry, "GNU.sparse.realsize") else { return Ok(false) };
    let file = size.parse().ok().and_then(|size| Some((size, with_holes(stored, size)?)));
    let (size, mut file) = file.ok_or(Fault::undecodable("its map of holes is broken"))?;
    walker.check_stated_size(size)?;
    walker.read_stream(Reach::Hidden, &mut file).map(|()| true)
}

fn pax_value<R: Read>(entry: &mut Entry<'_, R>, key: &str) -> Option<String> {
    let mut records = entry.pax_extensions().ok()??.map_while(Result::ok);
    let record = records.find(|record| record.key_bytes() == key.as_bytes())?;
    Some(String::from_utf8_lossy(record.value_bytes()).into_owned())
}

/// The stored form is a count, then an offset and a length for each piece, then the pieces.
fn with_holes(stored: &[u8], size: u64) -> Option<Pieces<'_>> {
    let mut map_bytes = 0;
    let mut lines = stored.split_inclusive(|&byte| byte == b'\n');
    let mut number = || {
        let line = lines.next()?;
        map_bytes += line.len();
        str::from_utf8(line).ok()?.trim_end().parse::<u64>().ok()
    };
    let map: Vec<_> =
        (0..number()?).map(|_| Some((number()?, number()?))).collect::<Option<_>>()?;
    let mut data = stored.after(map_bytes.next_multiple_of(BLOCK_BYTES));
    let (mut pieces, mut position) = (VecDeque::new(), 0);
    for (offset, length) in map.into_iter().chain([(size, 0)]) {
        let hole = io::repeat(0).take(offset.checked_sub(position)?);
        pieces.push_back(hole.chain(data.span(0, length as usize)?));
        (data, position) = (data.after(length as usize), offset.checked_add(length)?);
    }
    Some(Pieces(pieces))
}

struct Pieces<'a>(VecDeque<io::Chain<io::Take<io::Repeat>, &'a [u8]>>);

impl Read for Pieces<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(piece) = self.0.front_mut() {
            match piece.read(buffer)? {
                0 if !buffer.is_empty() => self.0.pop_front(),
                length => return Ok(length),
            };
        }
        Ok(0)
    }
}

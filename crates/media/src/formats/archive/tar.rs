//! Tar archives.

use std::collections::VecDeque;
use std::io::{self, Cursor, Read};

use tar::{Archive, Entry, EntryType};

use super::read_trailing;
use crate::Packing;
use crate::bytes::Fields;
use crate::sink::{ReadError, ReadResult, Sink};

const BLOCK_BYTES: usize = 512;

pub(crate) fn read(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    let broken = ReadError::broken("tar archive");
    let mut archive = Archive::new(Cursor::new(bytes));
    // Archives that were joined with `cat` go on after the first one's closing blocks of zeros.
    archive.set_ignore_zeros(true);
    let (mut end, mut is_plain) = (0, true);
    for entry in archive.entries_with_seek().map_err(&broken)? {
        let has_closed = bytes.has(end, &[0; BLOCK_BYTES]);
        let mut entry = match entry {
            Ok(entry) => entry,
            Err(_) if has_closed => {
                let rest = bytes.after(end);
                let zeros = rest.iter().take_while(|&&byte| byte == 0).count();
                return read_trailing(sink, rest.after(zeros - zeros % BLOCK_BYTES));
            }
            Err(error) => return Err(broken(error)),
        };
        let (start, size) = (entry.raw_file_position() as usize, entry.size() as usize);
        let stored_size = entry.header().entry_size().map_or(size, |size| size as usize);
        let kind = entry.header().entry_type();
        // Some unpackers stop at the closing blocks, and lose their place where a size is overridden.
        is_plain &= !has_closed && stored_size == size;
        let taken = if kind.is_gnu_sparse() { stored_size } else { size };
        end = start.saturating_add(taken).min(bytes.len()).next_multiple_of(BLOCK_BYTES);
        if size == 0 {
            continue;
        }
        let name = pax_values(&mut entry, &["GNU.sparse.name"])
            .pop()
            .unwrap_or_else(|| String::from_utf8_lossy(&entry.path_bytes()).into_owned());
        let content = bytes.after(start).up_to(taken);
        sink.enter(&name, |sink| {
            if !read_sparse(sink, &mut entry, content)? {
                if is_plain && matches!(kind, EntryType::Regular | EntryType::XGlobalHeader) {
                    sink.set_packing(Packing::Tar);
                }
                sink.add_part(content.into())?;
            }
            if content.len() < taken {
                return Err(ReadError::undecodable("the tar archive is cut short"));
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// Reads a file that was stored without its runs of zeros. Returns false for any other.
fn read_sparse<R: Read>(
    sink: &mut Sink,
    entry: &mut Entry<'_, R>,
    stored: &[u8],
) -> ReadResult<bool> {
    if entry.header().entry_type().is_gnu_sparse() {
        let size = entry.size();
        return sink.add_sized_stream(entry, size).map(|()| true);
    }
    let (size, layout) = if let Some(size) = pax_values(entry, &["GNU.sparse.realsize"]).pop() {
        (size, map_before_data(stored))
    } else if let Some(size) = pax_values(entry, &["GNU.sparse.size"]).pop() {
        // The older forms keep the map in the header.
        let keys = ["GNU.sparse.map", "GNU.sparse.offset", "GNU.sparse.numbytes"];
        let map = pax_values(entry, &keys).join(",");
        let map: Option<_> = map.split(',').map(|number| number.parse().ok()).collect();
        (size, map.map(|map| (map, stored)))
    } else {
        return Ok(false);
    };
    let file = size.parse().ok().zip(layout);
    let file = file.and_then(|(size, (map, data))| Some((size, with_holes(&map, data, size)?)));
    let (size, mut file) = file.ok_or(ReadError::undecodable("its map of holes is broken"))?;
    sink.add_sized_stream(&mut file, size).map(|()| true)
}

fn pax_values<R: Read>(entry: &mut Entry<'_, R>, keys: &[&str]) -> Vec<String> {
    let records = entry.pax_extensions().ok().flatten().into_iter().flatten().map_while(Result::ok);
    records
        .filter(|record| record.key().is_ok_and(|key| keys.contains(&key)))
        .map(|record| String::from_utf8_lossy(record.value_bytes()).into_owned())
        .collect()
}

/// A count and the map, a number a line, fill the blocks before the data.
fn map_before_data(stored: &[u8]) -> Option<(Vec<u64>, &[u8])> {
    let mut map_bytes = 0;
    let mut lines = stored.split_inclusive(|&byte| byte == b'\n');
    let mut number = || {
        let line = lines.next()?;
        map_bytes += line.len();
        str::from_utf8(line).ok()?.trim_end().parse::<u64>().ok()
    };
    let map = (0..number()?.checked_mul(2)?).map(|_| number()).collect::<Option<_>>()?;
    Some((map, stored.after(map_bytes.next_multiple_of(BLOCK_BYTES))))
}

/// `map` has an offset and a length for each piece of `data`.
fn with_holes<'a>(map: &[u64], mut data: &'a [u8], size: u64) -> Option<Pieces<'a>> {
    let (mut pieces, mut position) = (VecDeque::new(), 0);
    for &[offset, length] in map.as_chunks().0.iter().chain([&[size, 0]]) {
        let hole = io::repeat(0).take(offset.checked_sub(position)?);
        pieces.push_back(hole.chain(data.split_off(..length as usize)?));
        position = offset.checked_add(length)?;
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

//! Zip archives, and with them Office Open XML, OpenDocument and EPUB.

mod layout;
mod member;

use std::ops::Range;

use self::layout::{Directory, Header, directories, local_header};
use super::embedded;
use crate::bytes::Fields;
use crate::format::Format;
use crate::sink::{ReadError, ReadResult, Sink};
use crate::sniff::embedded::zip_members;

/// Reads a file that begins as a zip: what its directories list, and whatever lies in between.
pub(crate) fn read(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    let mut accounted_for = Vec::new();
    let mut is_start_listed = false;
    for (index, directory) in directories(bytes).enumerate() {
        let start = directory.members.first().map_or(directory.own_span.start, |(at, _)| *at);
        // A split archive's mark may come before the first member.
        is_start_listed |= start <= 4;
        read_listed(sink, bytes, &directory, index == 0 && directory.is_plain, &mut accounted_for)?;
        accounted_for.push(directory.own_span);
    }
    let has_directory = !accounted_for.is_empty();
    accounted_for.sort_by_key(|span| span.start);
    accounted_for.push(bytes.len()..bytes.len());
    let mut position = 0;
    for span in accounted_for {
        if position < span.start {
            position = read_unlisted(sink, bytes, position..span.start)?;
        }
        position = position.max(span.end);
    }
    // Without its own directory, the one found belongs to a zip stored inside.
    let ends_as_zip =
        || memchr::memmem::rfind(bytes, b"PK\x05\x06").is_some_and(|at| at + 22 == bytes.len());
    if has_directory && (is_start_listed || ends_as_zip()) {
        Ok(())
    } else {
        Err(ReadError::undecodable("the zip's directory is missing: it is cut short or damaged"))
    }
}

/// Reads the zips inside a file of another type.
pub(super) fn read_embedded(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    directories(bytes).try_for_each(|directory| read_whole_members(sink, bytes, &directory))
}

/// Whether unzip would find a member in a file of another type.
pub(crate) fn is_inside(bytes: &[u8]) -> bool {
    // The search for directories goes backwards, which is several times slower.
    bytes.holds(b"PK\x05\x06")
        && directories(bytes).any(|directory| {
            directory.members.iter().any(|(at, _)| local_header(bytes, *at).is_some())
        })
}

/// Reads a zip that ends where the file does, as unzip would.
pub(super) fn read_appended(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    let Some(last) = directories(bytes).next() else { return Ok(()) };
    let comment_bytes = bytes.le16(last.own_span.end - 2).unwrap_or(0);
    if last.own_span.end + comment_bytes != bytes.len() {
        return Ok(());
    }
    read_whole_members(sink, bytes, &last)
}

fn read_whole_members(sink: &mut Sink, bytes: &[u8], directory: &Directory) -> ReadResult {
    // A wrapper's framing moves the members before it away from their offsets, and leaves those
    // after it whole. Unpackers skip the former too.
    let members = directory.members.iter().filter(|(at, _)| local_header(bytes, *at).is_some());
    let whole = Directory { members: members.copied().collect(), ..directory.clone() };
    read_listed(sink, bytes, &whole, false, &mut Vec::new())
}

/// `is_plain` is whether this is the last directory of a zip whose offsets are right.
fn read_listed(
    sink: &mut Sink,
    bytes: &[u8],
    directory: &Directory,
    mut is_plain: bool,
    accounted_for: &mut Vec<Range<usize>>,
) -> ReadResult {
    let packed = directory.members.iter().filter(|(_, header)| header.method != member::STORED);
    let sizes = packed.map(|(_, header)| header.size as u64);
    sink.check_for_bomb(bytes.len() as u64, sizes.fold(0, u64::saturating_add))?;
    let mut previous: Option<(Range<usize>, &Header)> = None;
    for (at, listed) in &directory.members {
        let fail = |sink: &mut Sink, fault| {
            sink.enter(&String::from_utf8_lossy(listed.name), |_| Err(fault))
        };
        let Some((local, data)) = local_header(bytes, *at) else {
            fail(sink, ReadError::undecodable("it is not where the zip's directory says"))?;
            continue;
        };
        let span = *at..data.saturating_add(listed.packed_size).min(bytes.len());
        match &previous {
            // Some packers store equal files once.
            Some((same, header)) if *same == span && header.method == listed.method => {
                is_plain = false;
                continue;
            }
            Some((before, _)) if span.start < before.end => {
                fail(sink, ReadError::over_limit("it overlaps another member, as in a zip bomb"))?;
                continue;
            }
            _ => {}
        }
        let agree = local.method == listed.method
            && local.is_encrypted() == listed.is_encrypted()
            && (local.is_streamed()
                || (local.packed_size, local.size) == (listed.packed_size, listed.size));
        member::read(sink, listed, bytes.after(data), is_plain && agree && !local.is_zip64)?;
        if !agree || member::is_falsely_empty(listed, &local, bytes.after(data)) {
            member::read_as_streamed(sink, local, bytes.after(data))?;
        }
        accounted_for.push(span.clone());
        previous = Some((span, listed));
    }
    Ok(())
}

/// Reads the members that begin in a stretch that no directory accounts for, and any other
/// archive there. Returns where the last of them ends.
fn read_unlisted(sink: &mut Sink, bytes: &[u8], stretch: Range<usize>) -> ReadResult<usize> {
    let mut position = stretch.start;
    loop {
        let rest = bytes.up_to(stretch.end).after(position);
        let next = zip_members(rest).next();
        let filler = rest.up_to(next.unwrap_or(rest.len()));
        embedded::read_others(sink, Format::Zip, filler)?;
        let Some((header, data)) = next.and_then(|at| local_header(bytes, position + at)) else {
            return Ok(position.max(stretch.end));
        };
        let packed_size = member::read_as_streamed(sink, header, bytes.after(data))?;
        position = data.saturating_add(packed_size).min(bytes.len());
    }
}

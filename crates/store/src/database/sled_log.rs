//! Reads sled 0.34's files without opening them, since sled takes any damage in its log for a
//! torn tail, and erases all that follows.
//!
//! ```text
//! log      segments of 512 KiB, in any order; a free one is all zeros
//! segment  checksum (4)  sequence number (8)  stable number (8)  message…
//! message  checksum (4)  kind (1)  length  segment  page (three varints)  body
//! ```

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Buf;
use memchr::memmem::Finder;

const SEGMENT_BYTES: u64 = 512 << 10;
const SEGMENT_HEAD_BYTES: usize = 20;
/// No message begins in a segment's last bytes.
const MAX_MESSAGE_HEAD_BYTES: usize = 32;
/// The kind of message that fills the rest of a segment.
const PADDING: u8 = 2;
/// sled stores values as they are. No user's text can hold this, which is not UTF-8.
const CHECKPOINT_MARK: &[u8] = b"cordon checkpoint\xff";

pub(super) fn checkpoint_value(writes: u64) -> Vec<u8> {
    [CHECKPOINT_MARK, &writes.to_be_bytes()].concat()
}

/// What a reading of every checksum found.
#[derive(Default)]
pub(super) struct Survey {
    pub(super) log_bytes: u64,
    /// The highest [`checkpoint_value`] in a sound message.
    pub(super) checkpointed: u64,
    /// A power cut can leave this too, and so can damage to data that is no longer in use.
    pub(super) has_flaw: bool,
    /// The sequence number of the newest segment.
    pub(super) newest: Option<u64>,
    pub(super) tail: Tail,
}

/// What follows a segment's last sound message.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Tail {
    /// Nothing of this segment's.
    #[default]
    Clean,
    /// A message that is cut short or damaged.
    Broken,
    /// That, and sound messages after it.
    Interrupted,
}

/// A segment that is not free.
struct Segment {
    /// `None` if its head is damaged.
    sequence: Option<u64>,
    is_complete: bool,
    tail: Tail,
    checkpointed: u64,
}

pub(super) fn survey(folder: &Path) -> io::Result<Survey> {
    let log = match File::open(folder.join("db")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Survey::default()),
        log => log?,
    };
    let log_bytes = log.metadata()?.len();
    let (count, log) = (log_bytes.div_ceil(SEGMENT_BYTES), &log);
    let segments = std::thread::scope(|threads| {
        let second_half = threads.spawn(|| read_segments(log, log_bytes, count / 2..count));
        let mut segments = read_segments(log, log_bytes, 0..count / 2)?;
        segments.extend(second_half.join().map_err(|_| io::Error::other("a reader panicked"))??);
        io::Result::Ok(segments)
    })?;
    let newest = segments.iter().filter_map(|segment| segment.sequence).max();
    let is_flawed = |segment: &Segment| {
        segment.sequence.is_none() || (!segment.is_complete && segment.sequence != newest)
    };
    Ok(Survey {
        log_bytes,
        newest,
        tail: segments
            .iter()
            .find(|segment| segment.sequence == newest)
            .map_or(Tail::Clean, |segment| segment.tail),
        checkpointed: segments.iter().map(|segment| segment.checkpointed).max().unwrap_or(0),
        has_flaw: segments.iter().any(is_flawed) || has_flawed_blob(folder)?,
    })
}

fn read_segments(
    log: &File,
    log_bytes: u64,
    numbers: std::ops::Range<u64>,
) -> io::Result<Vec<Segment>> {
    let (mut segments, mut bytes) = (Vec::new(), vec![0; SEGMENT_BYTES as usize]);
    let mark = Finder::new(CHECKPOINT_MARK);
    for start in numbers.map(|number| number * SEGMENT_BYTES) {
        let (present, missing) = bytes.split_at_mut(SEGMENT_BYTES.min(log_bytes - start) as usize);
        log.read_exact_at(present, start)?;
        missing.fill(0);
        if bytes.iter().any(|byte| *byte != 0) {
            segments.push(read_segment(&bytes, &mark));
        }
    }
    Ok(segments)
}

fn read_segment(bytes: &[u8], mark: &Finder<'_>) -> Segment {
    let (mut head, mut rest) = bytes.split_at(SEGMENT_HEAD_BYTES);
    let is_sound = head.get_u32_le() == !crc32fast::hash(head);
    let sequence = is_sound.then(|| head.get_u64_le() ^ (u64::MAX >> 1));
    let number = sequence.map(|sequence| sequence / SEGMENT_BYTES);
    let mut is_complete = false;
    while !is_complete && let Some((kind, after)) = skip_message(rest, number) {
        (is_complete, rest) = (kind == PADDING || after.len() < MAX_MESSAGE_HEAD_BYTES, after);
    }
    let sound = &bytes[..bytes.len() - rest.len()];
    let value_at = |at: usize| sound.get(at + CHECKPOINT_MARK.len()..)?.try_get_u64().ok();
    let checkpointed = mark.find_iter(sound).filter_map(value_at).max().unwrap_or(0);
    let tail = if is_complete { Tail::Clean } else { read_tail(rest, number) };
    Segment { sequence, is_complete, tail, checkpointed }
}

fn read_tail(rest: &[u8], segment: Option<u64>) -> Tail {
    let owner = |mut head: &[u8]| varint(&mut head).and_then(|_length| varint(&mut head));
    let is_own = |at: usize| {
        rest.get(at + 5..).is_some_and(|head| head.first() != Some(&0) && owner(head) == segment)
    };
    if (1..rest.len()).any(|at| is_own(at) && skip_message(&rest[at..], segment).is_some()) {
        Tail::Interrupted
    } else if is_own(0) {
        Tail::Broken
    } else {
        Tail::Clean
    }
}

/// The kind of a sound message of this segment, and what follows it.
fn skip_message(mut rest: &[u8], segment: Option<u64>) -> Option<(u8, &[u8])> {
    let expected = rest.try_get_u32_le().ok()?;
    let from_kind = rest;
    let kind = rest.try_get_u8().ok()?;
    let (length, owner, _page) = (varint(&mut rest)?, varint(&mut rest)?, varint(&mut rest)?);
    let (body, after) = rest.split_at_checked(length.try_into().ok()?)?;
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(body);
    hasher.update(&from_kind[..from_kind.len() - rest.len()]);
    (!hasher.finalize() == expected && Some(owner) == segment).then_some((kind, after))
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    Some(match bytes.try_get_u8().ok()? {
        first @ 0..=240 => first.into(),
        first @ 241..=248 => 240 + 256 * u64::from(first - 241) + bytes.try_get_uint(1).ok()?,
        249 => 2288 + bytes.try_get_uint(2).ok()?,
        first => bytes.try_get_uint_le(usize::from(first - 247)).ok()?,
    })
}

/// A blob is one large page: a checksum, and what it covers.
fn has_flawed_blob(folder: &Path) -> io::Result<bool> {
    for entry in fs::read_dir(folder.join("blobs")).into_iter().flatten() {
        let blob = fs::read(entry?.path())?;
        let mut rest: &[u8] = &blob;
        if rest.try_get_u32_le().ok() != Some(crc32fast::hash(rest)) {
            return Ok(true);
        }
    }
    Ok(false)
}

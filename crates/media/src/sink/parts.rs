//! Adding a container's members as parts, within the limits on their number, depth and size.

use std::io::Read;

use cordon_domain::{FeatureKind, GapReason, Hash, Part, is_runnable_name};

use super::content::{self, Unpacked};
use super::{
    Blob, Content, Level, LevelKind, Position, RUNNABLE_FILE, ReadError, ReadResult, Sink,
};
use crate::part::Extent;
use crate::protocol::Event;
use crate::{Packing, PartKind, WalkedPart, memory_cost, sniff};

/// Past `max_expanded_bytes`, the walk goes on for this fraction of it more. That reserve is for
/// small members and the starts of large ones, so that a bomb does not hide what is packed with it.
const RESERVE_DIVISOR: u64 = 32;
/// An archive that states this many times its own size, and too much in all, is a bomb.
const BOMB_RATIO: u64 = 100;

impl Sink<'_> {
    /// Walks the file itself. Gives the number of pictures that were skipped.
    pub fn read_file(mut self, file: Blob<'_>) -> ReadResult<u32> {
        let extent = Extent { is_unpacked: false, start: 0, length: file.bytes.len() as u64 };
        let read = |sink: &mut Self| {
            sink.add_memory_cost(|| {
                memory_cost::estimate(sniff::formats(file.bytes).0, file.bytes)
            })?;
            sink.open_part(file, extent)
        };
        match self.catch_gap(read) {
            Err(ReadError::Exhausted(cause)) => {
                let gap = self.gap(GapReason::LimitExceeded, Position::default(), &cause);
                self.send(&Event::Stopped(gap))?;
            }
            outcome => outcome?,
        }
        Ok(self.sent.skipped)
    }

    /// Runs `read` on a member of the current part. A gap in it is reported under its name.
    pub fn enter(&mut self, name: &str, read: impl FnOnce(&mut Self) -> ReadResult) -> ReadResult {
        self.enter_level(name, LevelKind::Member, |sink| {
            let outcome = read(sink);
            if is_runnable_name(name) {
                sink.add_feature(FeatureKind::RunnableName, RUNNABLE_FILE)?;
            }
            outcome
        })
    }

    /// Like [`Self::enter`], for bytes that only look like a file. If they are none, that is no gap.
    pub fn enter_guessed(
        &mut self,
        name: &str,
        read: impl FnOnce(&mut Self) -> ReadResult,
    ) -> ReadResult {
        self.enter_level(name, LevelKind::Guess, read)
    }

    pub(super) fn enter_level(
        &mut self,
        name: &str,
        kind: LevelKind,
        read: impl FnOnce(&mut Self) -> ReadResult,
    ) -> ReadResult {
        let (max_members, max_depth) = (self.limits.max_members, self.limits.max_depth);
        if self.members == max_members {
            let cause = format!("it has over {max_members} members (max_members)");
            return Err(ReadError::Exhausted(cause));
        }
        self.members += 1;
        if self.levels.len() > max_depth as usize {
            let cause = format!("containers are nested over {max_depth} deep (max_depth)");
            return Err(ReadError::over_limit(cause));
        }
        let name = name.trim_start_matches("./").to_owned();
        self.levels.push(Level { name, kind, ..Level::default() });
        let outcome = self.catch_gap(read);
        self.levels.pop();
        outcome
    }

    /// Says how the member that was entered is stored, before its part is added.
    pub fn set_packing(&mut self, packing: Packing) {
        self.level_mut().packing = packing;
    }

    pub fn add_member(&mut self, name: &str, bytes: &[u8]) -> ReadResult {
        self.enter(name, |sink| sink.add_part(bytes.into()))
    }

    /// Adds the content of the member that was entered, and opens it.
    pub fn add_part(&mut self, content: Blob<'_>) -> ReadResult {
        if content.bytes.is_empty() {
            return Ok(());
        }
        let extent = self.describe(content, true)?;
        self.open_part(content, extent)
    }

    /// Adds content that is no file, such as a PDF's page, without looking into it.
    pub fn add_unopened_part(&mut self, bytes: &[u8]) -> ReadResult {
        if bytes.is_empty() { Ok(()) } else { self.describe(bytes.into(), false).map(drop) }
    }

    /// Like [`Self::add_part`], for what a decompressor gives. If the stream breaks, what came
    /// before the break is still read.
    pub fn add_stream(&mut self, stream: &mut dyn Read) -> ReadResult {
        self.add_sized_stream(stream, 0)
    }

    /// Like [`Self::add_stream`]. If the size that the container states is too large, only the
    /// start is unpacked.
    pub fn add_sized_stream(&mut self, stream: &mut dyn Read, stated_bytes: u64) -> ReadResult {
        let Unpacked { content, is_cut_short, ending, .. } = self.expand(stream, stated_bytes)?;
        self.level_mut().is_cut_short = is_cut_short;
        self.add_part(content.blob())?;
        if is_cut_short {
            self.check_stated_size(stated_bytes)?;
            return self.exceed_limit(self.expansion_message());
        }
        ending.map_err(ReadError::broken("packed data"))
    }

    /// All that a stream gives, for a reader that looks at it before it adds anything.
    pub fn unpack(&mut self, stream: &mut dyn Read) -> ReadResult<Content> {
        let Unpacked { content, is_cut_short, ending, .. } = self.expand(stream, 0)?;
        if is_cut_short {
            self.exceed_limit(self.expansion_message())?;
        }
        ending.map(|()| content).map_err(ReadError::broken("packed data"))
    }

    fn expand(&mut self, stream: &mut dyn Read, stated_bytes: u64) -> ReadResult<Unpacked> {
        // Each part that is cut short halves this, so that many of them leave room for the rest.
        let start_bytes = (self.reserve_bytes() / 4) >> self.cut_parts.min(9);
        let left = if stated_bytes > self.bytes_left() { 0 } else { self.bytes_left() };
        let unpacked =
            content::unpack(stream, left.max(start_bytes), start_bytes, self.unpacked.as_ref())
                .map_err(ReadError::scratch)?;
        self.cut_parts += u32::from(unpacked.is_cut_short);
        self.spend_expanded(unpacked.expanded_bytes).map(|()| unpacked)
    }

    /// Refuses a member by its stated size, before any time goes into it.
    pub fn check_stated_size(&mut self, bytes: u64) -> ReadResult {
        let limit = self.limits.max_expanded_bytes;
        if bytes <= self.bytes_left() {
            return Ok(());
        }
        self.exceed_limit(format!(
            "its {bytes} bytes take the file past {limit} (max_expanded_bytes)"
        ))
    }

    /// If an archive's own list shows it to be a bomb, the walk goes straight to its reserve.
    pub fn check_for_bomb(&mut self, packed_bytes: u64, stated_bytes: u64) -> ReadResult {
        let left = self.bytes_left();
        let is_bomb = stated_bytes > left.max(packed_bytes.saturating_mul(BOMB_RATIO));
        self.spend_expanded(if is_bomb { left + 1 } else { 0 })
    }

    /// Counts bytes that came out of decompression.
    pub fn spend_expanded(&mut self, bytes: u64) -> ReadResult {
        let (limit, before) = (self.limits.max_expanded_bytes, self.expanded_bytes);
        self.expanded_bytes = before.saturating_add(bytes);
        let is_exhausted = self.expanded_bytes > limit + self.reserve_bytes();
        if is_exhausted || (before <= limit && self.expanded_bytes > limit) {
            self.send(&Event::LimitExceeded(self.current_part()))?;
            if is_exhausted {
                return Err(ReadError::Exhausted(self.expansion_message()));
            }
            let gap =
                self.gap(GapReason::LimitExceeded, Position::default(), &self.expansion_message());
            self.send(&Event::Gap(self.current_part(), gap))?;
        }
        Ok(())
    }

    /// Adds to the current part's [`WalkedPart::memory_bytes`]. The estimate is made only if the
    /// server takes the parts' bytes, since nothing else will decode them.
    pub fn add_memory_cost(&mut self, estimate: impl FnOnce() -> u64) -> ReadResult {
        match self.unpacked.is_some().then(estimate) {
            Some(bytes @ 1..) => self.send(&Event::MemoryCost(self.current_part(), bytes)),
            _ => Ok(()),
        }
    }

    fn bytes_left(&self) -> u64 {
        self.limits.max_expanded_bytes.saturating_sub(self.expanded_bytes)
    }

    fn reserve_bytes(&self) -> u64 {
        self.limits.max_expanded_bytes / RESERVE_DIVISOR
    }

    fn expansion_message(&self) -> String {
        format!("it expands to over {} bytes (max_expanded_bytes)", self.limits.max_expanded_bytes)
    }

    fn exceed_limit(&mut self, cause: String) -> ReadResult {
        self.send(&Event::LimitExceeded(self.current_part()))?;
        Err(ReadError::over_limit(cause))
    }

    /// Tells the server of a part, and gives the place where it can find the part's bytes.
    fn describe(&mut self, content: Blob<'_>, is_opened: bool) -> ReadResult<Extent> {
        let (bytes, is_whole) = (content.bytes, !self.level().is_cut_short);
        let (format, others) = sniff::formats(bytes);
        let extent = self.keep(content).map_err(ReadError::scratch)?;
        self.send_part(WalkedPart {
            facts: Part {
                media_type: Some(sniff::media_type(format, bytes).into()),
                size_bytes: is_whole.then_some(extent.length),
                hash: is_whole.then(|| Hash::of(bytes)),
                ..Part::default()
            },
            kind: if is_opened { format.kind(&others) } else { PartKind::Other },
            packing: self.level().packing,
            extent,
            ..WalkedPart::default()
        })?;
        self.add_memory_cost(|| memory_cost::estimate(format, bytes)).map(|()| extent)
    }

    pub(super) fn send_part(&mut self, mut part: WalkedPart) -> ReadResult {
        part.facts.parent = Some(self.current_part());
        part.facts.member = self.location(Position::default()).member;
        self.last_part += 1;
        self.level_mut().part = Some(self.last_part);
        self.send(&Event::Part(part))
    }

    /// Bytes that lie as they are in a part around them need no copy.
    fn keep(&self, content: Blob<'_>) -> std::io::Result<Extent> {
        let (own, length) = (content.addresses(), content.bytes.len() as u64);
        let mut open_parts = self.levels.iter().filter_map(|level| level.bytes.as_ref());
        if let Some((outer, extent)) =
            open_parts.find(|(outer, _)| outer.start <= own.start && own.end <= outer.end)
        {
            let start = extent.start + (own.start - outer.start) as u64;
            return Ok(Extent { start, length, ..*extent });
        }
        let start = self.unpacked.as_ref().map_or(Ok(0), |file| content.place_in(file))?;
        Ok(Extent { is_unpacked: true, start, length })
    }

    fn open_part(&mut self, content: Blob<'_>, extent: Extent) -> ReadResult {
        self.level_mut().bytes = Some((content.addresses(), extent));
        let outcome = self.catch_gap(|sink| (sink.open)(sink, content));
        // Other content may get these addresses next.
        self.level_mut().bytes = None;
        outcome
    }
}

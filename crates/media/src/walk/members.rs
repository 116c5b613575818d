//! Stepping into a container's members.

use std::io::{self, Read};

use super::content::{IN_MEMORY_BYTES, Spill};
use super::{Blob, Content, Fault, Outcome, Spot, Walker};
use crate::clamav_cost::is_decoded_by_clamav;
use crate::formats::active;
use crate::protocol::Event;
use crate::sniff::{self, embedded, text};
use crate::{Divisible, FileType, Part, formats};

const CHUNK_BYTES: u64 = 256 << 10;
/// All that is unpacked of a bomb.
const DEFUSED_BYTES: u64 = 128 << 20;

/// Whether ClamAV, given a container, is known to scan this member of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    Scanned,
    Hidden,
}

impl Walker<'_> {
    /// Runs `read` one level down. A gap in it is reported under the member's name.
    pub fn enter(&mut self, name: &str, read: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        let (max_members, max_depth) = (self.budget.max_members, self.budget.max_depth);
        if self.members == max_members {
            let cause = format!("it has over {max_members} members (max_members)");
            return Err(Fault::Exhausted(cause));
        }
        self.members += 1;
        if self.path.len() >= max_depth as usize {
            let cause = format!("containers are nested over {max_depth} deep (max_depth)");
            return Err(Fault::over_limit(cause));
        }
        self.path.push(name.trim_start_matches("./").to_owned());
        let outcome = self.attempt(read);
        self.path.pop();
        outcome
    }

    /// Like [`Self::enter`], for bytes that only look like a file. If they are none, that is no gap.
    pub fn guess(&mut self, name: &str, read: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        let around: Option<usize> = self.guess_depth.replace(self.path.len() + 1);
        let outcome: Outcome = self.enter(name, read);
        self.guess_depth = around;
        outcome
    }

    pub fn member(&mut self, name: &str, reach: Reach, bytes: &[u8]) -> Outcome {
        self.enter(name, |walker| walker.read_content(reach, bytes.into()))
    }

    /// Reads the content of the member that was entered.
    pub fn read_content(&mut self, reach: Reach, content: Blob<'_>) -> Outcome {
        if self.is_defusing() {
            let before: u32 = self.excesses;
            formats::read(self, content)?;
            return if self.excesses == before { self.hand_over(content.bytes) } else { Ok(()) };
        }
        if self.hands_over(reach) {
            let file_type: FileType = sniff::sniff(content.bytes);
            let divisible: Divisible = file_type.divisible();
            // A large tar would only be scanned twice, and may be more than ClamAV can take.
            let is_left_to_its_parts = self.wants_every_member()
                && divisible == Divisible::Wholly
                && content.bytes.len() as u64 > IN_MEMORY_BYTES;
            if !is_left_to_its_parts {
                self.send_part(content.bytes, divisible, file_type.may_hide_from_clamav())?;
            }
        } else {
            self.leave_to_clamav(content.bytes.len() as u64);
        }
        formats::read(self, content)
    }

    /// Gives content to the virus engine, without looking into it.
    pub fn hand_over(&mut self, content: &[u8]) -> Outcome {
        self.send_part(content, Divisible::No, false)
    }

    fn send_part(&mut self, content: &[u8], divisible: Divisible, is_opened: bool) -> Outcome {
        if self.wants_pictures() || content.is_empty() {
            return Ok(());
        }
        if self.is_survey() {
            self.leave_to_clamav(content.len() as u64);
            return self.note_hidden_part();
        }
        let place = self.place(Spot::default());
        self.send(
            &Event::Part(Part { place, bytes: content.len() as u64, divisible, is_opened }),
            content,
        )
    }

    fn leave_to_clamav(&mut self, bytes: u64) {
        self.totals.largest_left_bytes = self.totals.largest_left_bytes.max(bytes);
    }

    /// Like [`Self::read_content`], for what a decompressor gives. If the stream breaks, the part
    /// before the break is still read.
    pub fn read_stream(&mut self, reach: Reach, stream: &mut dyn Read) -> Outcome {
        if self.is_defusing() {
            let mut start = stream.take(self.longest_defused_bytes());
            let content: Content = self.collect(&mut start)?;
            self.read_content(reach, content.blob())?;
            return if start.limit() == 0 { self.note_excess() } else { Ok(()) };
        }
        let mut stream = Expansion { stream, bytes: 0, error: None };
        let mut window = Vec::new();
        if stream.read_into(self, &mut window, IN_MEMORY_BYTES)? < IN_MEMORY_BYTES {
            self.read_content(reach, window.as_slice().into())?;
            return stream.finish();
        }
        let (format, others) = sniff::formats(&window);
        if self.hands_over(reach) {
            self.note_hidden_part()?;
        }
        let is_wanted_whole: bool =
            if self.is_survey() { is_decoded_by_clamav(format) } else { self.hands_over(reach) };
        let is_read: bool = !format.is_text() && formats::is_read(self, format);
        let holds_inline = |window: &[u8]| format.is_text() && text::holds_inline(format, window);
        let is_read: bool = is_read || active::needs_all(self, format, &window);
        if is_wanted_whole || is_read || !others.is_empty() || holds_inline(&window) {
            let content = stream.spill(self, window)?;
            self.read_content(reach, content.blob())?;
            return stream.finish();
        }
        active::inspect(self, format, &window)?;
        // Nothing more of this member matters, unless a file begins somewhere in it.
        while !embedded::holds_archive(&window) && !holds_inline(&window) {
            window.drain(..window.len().saturating_sub(embedded::OVERLAP_BYTES));
            if stream.read_into(self, &mut window, CHUNK_BYTES)? == 0 {
                self.leave_to_clamav(stream.bytes);
                self.note_indivisible(stream.bytes)?;
                return stream.finish();
            }
        }
        let rest = stream.spill(self, window)?;
        self.leave_to_clamav(stream.bytes);
        formats::read_rest(self, format, rest.blob().bytes)?;
        stream.finish()
    }

    /// All that a stream gives, for a reader that looks at it before passing it on.
    pub fn collect(&mut self, stream: &mut dyn Read) -> Outcome<Content> {
        let mut stream = Expansion { stream, bytes: 0, error: None };
        let mut start = Vec::new();
        let content = if stream.read_into(self, &mut start, IN_MEMORY_BYTES)? < IN_MEMORY_BYTES {
            Content::Memory(start)
        } else {
            stream.spill(self, start)?
        };
        stream.finish().map(|()| content)
    }

    /// Refuses a member by its stated size, before any time goes into it.
    pub fn check_stated_size(&mut self, bytes: u64) -> Outcome {
        let limit = self.budget.max_expanded_bytes;
        let left: u64 = limit.saturating_sub(self.expanded_bytes);
        if bytes > if self.is_defusing() { self.longest_defused_bytes() } else { left } {
            self.note_excess()?;
            let cause =
                format!("its {bytes} bytes take the file past {limit} (max_expanded_bytes)");
            return Err(Fault::over_limit(cause));
        }
        Ok(())
    }

    pub fn spend_expanded(&mut self, bytes: u64) -> Outcome {
        self.expanded_bytes = self.expanded_bytes.saturating_add(bytes);
        let limit = self.budget.max_expanded_bytes;
        if self.expanded_bytes > if self.is_defusing() { DEFUSED_BYTES } else { limit } {
            self.note_excess()?;
            let cause = format!("it expands to over {limit} bytes (max_expanded_bytes)");
            return Err(Fault::Exhausted(cause));
        }
        Ok(())
    }

    /// Halved by each member that had more, so that many of those leave room for the rest.
    fn longest_defused_bytes(&self) -> u64 {
        (DEFUSED_BYTES / 4) >> self.excesses.min(9)
    }

    fn hands_over(&self, reach: Reach) -> bool {
        self.wants_every_member() || (reach == Reach::Hidden && !self.wants_pictures())
    }
}

/// A stream that is charged to the budget, and that ends at its first error.
struct Expansion<'a> {
    stream: &'a mut dyn Read,
    bytes: u64,
    error: Option<io::Error>,
}

impl Expansion<'_> {
    fn read_into(&mut self, walker: &mut Walker, buffer: &mut Vec<u8>, most: u64) -> Outcome<u64> {
        let before = buffer.len();
        if self.error.is_none() {
            self.error = (&mut self.stream).take(most).read_to_end(buffer).err();
        }
        let added = (buffer.len() - before) as u64;
        self.bytes += added;
        walker.spend_expanded(added).map(|()| added)
    }

    fn spill(&mut self, walker: &mut Walker, mut chunk: Vec<u8>) -> Outcome<Content> {
        let mut spill = Spill::new()?;
        while !chunk.is_empty() {
            spill.append(&chunk)?;
            chunk.clear();
            self.read_into(walker, &mut chunk, CHUNK_BYTES)?;
        }
        spill.finish()
    }

    fn finish(self) -> Outcome {
        self.error.map_or(Ok(()), |error| Err(Fault::broken("packed data")(error)))
    }
}

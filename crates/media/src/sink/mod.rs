//! Where the readers of formats put what they find: parts, pictures, features and gaps.
//!
//! The sink keeps track of the place in the file, enforces the limits, and sends everything on to
//! the server. Whatever stops a reader becomes a gap here, so nothing is passed over in silence.

mod content;
mod helper;
mod parts;
mod pictures;

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::ops::Range;

use cordon_domain::{Feature, FeatureKind, Gap, GapReason, Location};

pub(crate) use self::content::{Blob, Content, IN_MEMORY_BYTES};
pub(crate) use self::helper::{INPUT_PATH, RunningHelper};
pub(crate) use self::pictures::Captured;
use self::pictures::SentPictures;
use crate::part::Extent;
use crate::protocol::{self, Event, Job};
pub(crate) use crate::read_error::{ReadError, ReadResult, catch_panic};
use crate::{Packing, PictureOptions, WalkLimits, WalkedPart};

pub(crate) const RUNNABLE_FILE: &str = "a file that a double click runs";
const MAX_CAUSE_CHARS: usize = 200;
/// A longer path to a member loses its beginning.
const MAX_PATH_BYTES: usize = 200;

/// A position within the current part.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Position {
    pub page: Option<u32>,
    pub frame: Option<u32>,
    pub second: Option<f64>,
}

impl Position {
    pub fn page(page: u32) -> Self {
        Self { page: Some(page), ..Self::default() }
    }

    pub fn frame(frame: u32) -> Self {
        Self { frame: Some(frame), ..Self::default() }
    }
}

/// One step of the path from the file to the member that is being read.
#[derive(Default)]
struct Level {
    /// Empty where the member has no name.
    name: String,
    kind: LevelKind,
    packing: Packing,
    /// The index of the member's part, once it has been added.
    part: Option<usize>,
    /// While the part is being read: the addresses of its bytes, and where the server finds them.
    bytes: Option<(Range<usize>, Extent)>,
    /// Whether only the start of the part was unpacked.
    is_cut_short: bool,
}

#[derive(Default, PartialEq)]
enum LevelKind {
    #[default]
    Member,
    /// Bytes that look like a file. If they turn out to be none, that is no gap.
    Guess,
    /// One of a part's several pictures or video streams. It is no part of its own.
    Picture,
}

/// Reads a part that has been added to the sink.
type Open = fn(&mut Sink, Blob<'_>) -> ReadResult;

pub(crate) struct Sink<'a> {
    pub limits: &'a WalkLimits,
    open: Open,
    socket: &'a mut dyn Write,
    /// Where the parts that were unpacked are written, if the server wants their bytes.
    unpacked: Option<File>,
    pictures: Option<PictureOptions>,
    capture: Option<pictures::Capture<'a>>,
    memory_ceiling_bytes: u64,
    /// The first is the file itself.
    levels: Vec<Level>,
    members: u32,
    last_part: usize,
    expanded_bytes: u64,
    cut_parts: u32,
    sent: SentPictures,
    /// The features that have been sent, each with its member's path.
    features: HashSet<(FeatureKind, Option<String>)>,
}

impl<'a> Sink<'a> {
    pub fn new(
        socket: &'a mut dyn Write,
        job: &'a Job,
        unpacked: Option<File>,
        open: Open,
    ) -> Self {
        Self {
            limits: &job.limits,
            open,
            socket,
            unpacked,
            pictures: job.pictures,
            capture: None,
            memory_ceiling_bytes: job.memory_ceiling_bytes,
            levels: vec![Level { part: Some(0), ..Level::default() }],
            members: 0,
            last_part: 0,
            expanded_bytes: 0,
            cut_parts: 0,
            sent: SentPictures::default(),
            features: HashSet::new(),
        }
    }

    /// Runs `read`, and reports a gap in it. Only errors that end the whole walk come back.
    pub fn catch_gap(&mut self, read: impl FnOnce(&mut Self) -> ReadResult) -> ReadResult {
        self.catch_gap_at(Position::default(), read)
    }

    pub fn catch_gap_at(
        &mut self,
        position: Position,
        read: impl FnOnce(&mut Self) -> ReadResult,
    ) -> ReadResult {
        let Err(error) = catch_panic(|| read(self)) else { return Ok(()) };
        let is_expected = self.level().kind == LevelKind::Guess
            || self.levels.iter().any(|level| level.is_cut_short);
        match error {
            ReadError::Gap(GapReason::Undecodable, _) if is_expected => Ok(()),
            ReadError::Gap(reason, cause) => self.add_gap(self.gap(reason, position, &cause)),
            error => Err(error),
        }
    }

    /// Runs a search for features. If it fails the file has still been read, so that is a gap only
    /// to a policy that denies some feature.
    pub fn find_features(&mut self, search: impl FnOnce(&mut Self) -> ReadResult) -> ReadResult {
        match catch_panic(|| search(self)) {
            Err(ReadError::Gap(reason, cause)) => {
                self.send(&Event::Unchecked(self.gap(reason, Position::default(), &cause)))
            }
            outcome => outcome,
        }
    }

    /// Only the first of each kind in one member is sent.
    pub fn add_feature(&mut self, kind: FeatureKind, description: &str) -> ReadResult {
        let location = self.location(Position::default());
        if !self.features.insert((kind, location.member.clone())) {
            return Ok(());
        }
        let feature = Feature { kind, description: description.into(), location };
        self.send(&Event::Feature(self.current_part(), feature))
    }

    /// The name of the member that is being read. `None` for the file itself.
    pub fn member_name(&self) -> Option<&str> {
        self.levels[1..].last().map(|level| level.name.as_str())
    }

    pub fn name_contains(&self, text: &str) -> bool {
        self.level().name.contains(text)
    }

    /// Whether the member lies directly in the one of this name.
    pub fn is_within(&self, parent: &str) -> bool {
        self.levels.iter().nth_back(1).is_some_and(|level| level.name.eq_ignore_ascii_case(parent))
    }

    fn level(&self) -> &Level {
        &self.levels[self.levels.len() - 1]
    }

    fn level_mut(&mut self) -> &mut Level {
        let innermost = self.levels.len() - 1;
        &mut self.levels[innermost]
    }

    fn current_part(&self) -> usize {
        self.levels.iter().rev().find_map(|level| level.part).unwrap_or(0)
    }

    /// A named member that could not be unpacked at all becomes a part here, so that it is listed.
    fn add_gap(&mut self, gap: Gap) -> ReadResult {
        let level = self.level();
        if level.part.is_none() && level.kind != LevelKind::Picture && !level.name.is_empty() {
            self.send_part(WalkedPart::default())?;
        }
        self.send(&Event::Gap(self.current_part(), gap))
    }

    fn gap(&self, reason: GapReason, position: Position, cause: &str) -> Gap {
        let cause = String::from_iter(printable(cause).take(MAX_CAUSE_CHARS));
        Gap { reason, message: format!("{}: {cause}", self.location(position)) }
    }

    fn send(&mut self, event: &Event) -> ReadResult {
        protocol::send(&mut self.socket, event).map_err(|_| ReadError::Disconnected)
    }

    fn location(&self, Position { page, frame, second }: Position) -> Location {
        let names = self.levels.iter().map(|level| level.name.as_str());
        let names = Vec::from_iter(names.filter(|name| !name.is_empty()));
        let mut path = String::from_iter(printable(&names.join("/")));
        if path.len() > MAX_PATH_BYTES {
            let excess = path.len() - MAX_PATH_BYTES + '…'.len_utf8();
            path.replace_range(..path.ceil_char_boundary(excess), "…");
        }
        Location {
            member: (!path.is_empty()).then_some(path),
            page,
            frame,
            second,
            ..Location::default()
        }
    }
}

/// Names and helpers' messages come from the file, and end up in logs and terminals.
fn printable(text: &str) -> impl Iterator<Item = char> {
    text.chars().map(|char| if char.is_control() { ' ' } else { char })
}

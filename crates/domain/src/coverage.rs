//! The parts of a file, and what each check did with each of them.
//!
//! A part counts as unchecked until a check says otherwise, so a check that passes one over cannot
//! make the file clean.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{EngineResult, Gap, GapReason, Hash, PerEngine, Scan, Track, add_gap};

/// A result lists this many parts from the start of the walk.
const FIRST_LISTED_PARTS: usize = 100;
/// It lists later ones that were not read in full until it has this many.
const MAX_LISTED_PARTS: usize = 500;

/// The file itself, or something inside it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// The index of the part that holds it, in the order of the walk. `None` for the file itself.
    pub parent: Option<usize>,
    /// As in a [`Location`](crate::Location).
    pub member: Option<String>,
    /// `None` if none of it could be unpacked.
    pub media_type: Option<String>,
    /// `None` unless all of it was unpacked, as is `hash`.
    pub size_bytes: Option<u64>,
    pub hash: Option<Hash>,
}

/// What a check did with the bytes that the walk got of a part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Reading {
    #[default]
    NotChecked,
    Read,
    NoPictures,
}

/// One cell of the table of parts and checks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    pub reading: Reading,
    /// Why some of the part could not be opened or checked.
    pub gap: Option<GapReason>,
}

impl Coverage {
    /// The value in a report: `read`, or why not.
    fn as_str(self) -> &'static str {
        self.gap.map_or(self.reading.into_str(), |reason| reason.into_str())
    }
}

/// One check's coverage of every part, while the walk and the check fill it in.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CoverageTable {
    cells: BTreeMap<usize, Coverage>,
    parts_with_findings: Vec<usize>,
    /// At most [`MAX_LISTED`](crate::MAX_LISTED).
    pub gaps: Vec<Gap>,
    /// How many gaps `gaps` has no room for.
    pub unlisted_gaps: u32,
}

impl CoverageTable {
    pub fn mark(&mut self, part: usize, reading: Reading) {
        self.cells.entry(part).or_default().reading = reading;
    }

    pub fn add_gap(&mut self, part: usize, gap: Gap) {
        self.cells.entry(part).or_default().gap.get_or_insert(gap.reason);
        self.unlisted_gaps += u32::from(add_gap(&mut self.gaps, gap));
    }

    /// Makes sure that the result lists this part.
    pub fn note_finding(&mut self, part: usize) {
        self.parts_with_findings.push(part);
    }

    /// Reduces the table to what a result keeps. Each listed part comes with those around it.
    pub fn summary(&self, parts: &[&Part]) -> PartList {
        let coverage = |index: usize| self.cells.get(&index).copied().unwrap_or_default();
        let mut listed = BTreeMap::new();
        let mut list = |index: usize| {
            let containers = std::iter::successors(Some(index), |inner| parts.get(*inner)?.parent);
            listed.extend(containers.filter_map(|index| Some((index, *parts.get(index)?))));
            listed.len()
        };
        for index in (0..FIRST_LISTED_PARTS).chain(self.parts_with_findings.iter().copied()) {
            list(index);
        }
        let with_gaps = (0..parts.len()).filter(|index| coverage(*index).gap.is_some());
        let is_unchecked = |index: &usize| coverage(*index).reading == Reading::NotChecked;
        with_gaps
            .chain((0..parts.len()).filter(is_unchecked))
            .any(|index| list(index) >= MAX_LISTED_PARTS);
        let row = |(index, part): (usize, &Part)| ListedPart {
            index,
            part: part.clone(),
            coverage: coverage(index),
        };
        PartList {
            listed: listed.into_iter().map(row).collect(),
            total: parts.len(),
            unchecked: (0..parts.len()).filter(is_unchecked).count(),
        }
    }
}

/// What a result keeps of its [`CoverageTable`]. It is empty in results of formats 1 to 4.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PartList {
    /// In the order of the walk.
    pub listed: Vec<ListedPart>,
    pub total: usize,
    /// How many parts the check did not get, although their bytes were at hand.
    pub unchecked: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ListedPart {
    pub index: usize,
    pub part: Part,
    pub coverage: Coverage,
}

impl PartList {
    /// The value in a report. A list that still has room has left out only parts that were read.
    fn coverage(&self, index: usize) -> &'static str {
        match self.listed.binary_search_by_key(&index, |row| row.index) {
            Ok(at) => self.listed[at].coverage.as_str(),
            Err(_) if index >= self.total => Reading::NotChecked.into_str(),
            Err(_) if self.listed.len() < MAX_LISTED_PARTS => Reading::Read.into_str(),
            Err(_) => "unknown",
        }
    }
}

impl Track {
    /// Whether this engine's coverage lets the file be clean. A waiver covers content that could
    /// not be opened. It never covers bytes that went unchecked, or a fault of the service.
    pub fn covers_file(&self, allows_unreadable: bool) -> bool {
        let is_waived = |gap: &Gap| allows_unreadable && !gap.reason.is_retryable();
        match self {
            Self::Skipped => true,
            Self::Open { .. } | Self::GaveUp { .. } => false,
            Self::Done { result: EngineResult { parts, gaps, .. }, .. } => {
                parts.unchecked == 0 && gaps.iter().all(is_waived)
            }
        }
    }
}

/// A row of the table of parts and checks.
pub struct CheckedPart {
    pub part: Part,
    /// How many parts lie around it.
    pub depth: usize,
    /// For each engine, `read` or why not.
    pub checks: PerEngine<&'static str>,
}

impl Scan {
    /// The parts that any engine has listed. Every engine's walk numbers them alike.
    pub fn checked_parts(&self) -> Vec<CheckedPart> {
        let results = self.tracks.values().filter_map(Track::result);
        let rows = results.flat_map(|result| &result.parts.listed);
        let parts: BTreeMap<usize, &Part> = rows.map(|row| (row.index, &row.part)).collect();
        let row = |(&index, &part): (&usize, &&Part)| CheckedPart {
            part: match &self.file {
                Some(file) if index == 0 => Part {
                    media_type: Some(file.media_type.clone()),
                    size_bytes: Some(file.size_bytes),
                    hash: Some(file.hash),
                    ..Part::default()
                },
                _ => part.clone(),
            },
            depth: std::iter::successors(part.parent, |outer| parts.get(outer)?.parent).count(),
            checks: self.tracks.map(|_, track| match track {
                Track::Skipped => "not_requested",
                Track::Open { .. } => Reading::NotChecked.into_str(),
                Track::GaveUp { gap, .. } => gap.reason.into_str(),
                Track::Done { result, .. } => result.parts.coverage(index),
            }),
        };
        parts.iter().map(row).collect()
    }

    /// How many parts the longest walk met.
    pub fn count_parts(&self) -> usize {
        let results = self.tracks.values().filter_map(Track::result);
        results.map(|result| result.parts.total).max().unwrap_or(0)
    }
}

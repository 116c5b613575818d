//! What a walk found, as the server holds it.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use cordon_domain::{Contents, CoverageTable, Feature, Gap, Part, YaraRule};
use rustix::fs::{MemfdFlags, memfd_create};

use super::DecodeError;
use crate::part::Extent;
use crate::protocol::JobFiles;
use crate::{Confinement, WalkedPart, sniff};

/// The file to walk.
#[derive(Debug, Clone, Copy)]
pub enum Source<'a> {
    Bytes(&'a [u8]),
    File(&'a Path),
}

pub struct Walk {
    /// In the order of the walk, in which a part comes before those inside it. The first is the
    /// file itself.
    pub parts: Vec<WalkedPart>,
    /// It has the walk's gaps. A check goes on to fill it in.
    pub coverage: CoverageTable,
    pub contents: Contents,
    /// Pictures whose pixels were not sent, because they are blank, tiny or copies.
    pub skipped_pictures: u32,
    /// Whether the file holds video, of which only some frames were taken.
    pub is_sampled: bool,
    pub confinement: Confinement,
    /// Whether the file can hold no part, picture or feature, so that it needs no decoder.
    pub is_plain: bool,
    /// What the sanitized copy lacks, if the job was to make one.
    pub(super) removed: Vec<String>,
    /// The rules that matched, if the job was to match them.
    pub(super) matches: Vec<(usize, YaraRule)>,
    pub(super) files: JobFiles,
}

impl Walk {
    /// Opens the file and tells its type. For a plain file, that is the whole walk.
    pub fn begin(source: Source<'_>) -> Result<Self, DecodeError> {
        let begin = || {
            let upload = open(source)?;
            let (format, kind, is_plain) = sniff::classify(&upload)?;
            let length = upload.metadata()?.len();
            let facts = Part { media_type: Some(format.mime().into()), ..Part::default() };
            let extent = Extent { is_unpacked: false, start: 0, length };
            let parts = vec![WalkedPart { facts, kind, extent, ..WalkedPart::default() }];
            Ok(Self {
                is_plain,
                ..Self::of(parts, JobFiles { upload, unpacked: None, rules: None })
            })
        };
        begin().map_err(DecodeError::InputLost)
    }

    pub(super) fn of(parts: Vec<WalkedPart>, files: JobFiles) -> Self {
        Self {
            parts,
            coverage: CoverageTable::default(),
            contents: Contents::default(),
            skipped_pictures: 0,
            is_sampled: false,
            confinement: Confinement::default(),
            is_plain: false,
            removed: Vec::new(),
            matches: Vec::new(),
            files,
        }
    }

    /// The index of this part, and then of each one around it.
    pub fn lineage(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(index), |inner| self.parts.get(*inner)?.facts.parent)
    }

    /// A part's bytes. Those of an unpacked part are there only if the walk was asked to keep them.
    pub fn read(&self, index: usize) -> impl Read {
        Extents { files: &self.files, extents: [self.parts[index].extent].into() }
    }

    /// A part's bytes, without those of the members that lie in it as they are.
    pub fn read_between_members(&self, index: usize) -> impl Read {
        let (mut rest, mut extents) = (self.parts[index].extent, VecDeque::new());
        for member in self.parts.iter().filter(|part| part.facts.parent == Some(index)) {
            let Extent { is_unpacked, start, length } = member.extent;
            let (end, rest_end) =
                (start.saturating_add(length), rest.start.saturating_add(rest.length));
            if is_unpacked == rest.is_unpacked && start >= rest.start && end <= rest_end {
                extents.push_back(Extent { length: start - rest.start, ..rest });
                rest = Extent { start: end, length: rest_end - end, ..rest };
            }
        }
        extents.push_back(rest);
        Extents { files: &self.files, extents }
    }

    pub fn add_feature(&mut self, part: usize, feature: Feature) {
        if self.contents.add(feature) {
            self.coverage.note_finding(part);
        }
    }

    pub(super) fn add_gap(&mut self, part: usize, gap: Gap) {
        self.contents.unchecked.get_or_insert_with(|| gap.clone());
        self.coverage.add_gap(part, gap);
    }

    /// Records why the walk ended early. Every part that was still open may hold more.
    pub(super) fn stop(&mut self, gap: &Gap) {
        for part in Vec::from_iter(self.lineage(self.parts.len() - 1)) {
            self.add_gap(part, gap.clone());
        }
    }
}

fn open(source: Source<'_>) -> io::Result<File> {
    match source {
        Source::File(path) => File::open(path),
        Source::Bytes(bytes) => {
            let file = File::from(memfd_create("input", MemfdFlags::CLOEXEC)?);
            file.write_all_at(bytes, 0).map(|()| file)
        }
    }
}

/// Reads stretches of a job's files, one after the other.
struct Extents<'a> {
    files: &'a JobFiles,
    extents: VecDeque<Extent>,
}

impl Read for Extents<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.extents.pop_front_if(|extent| extent.length == 0).is_some() {}
        let Some(extent) = self.extents.front_mut() else { return Ok(0) };
        let JobFiles { upload, unpacked, .. } = self.files;
        let file = if extent.is_unpacked { unpacked.as_ref() } else { Some(upload) };
        let length = extent.length.min(buffer.len() as u64);
        // A file that ends too soon is an error, and must not pass for the end of the part.
        file.ok_or(io::ErrorKind::NotFound)?
            .read_exact_at(&mut buffer[..length as usize], extent.start)?;
        (extent.start, extent.length) = (extent.start + length, extent.length - length);
        Ok(length as usize)
    }
}

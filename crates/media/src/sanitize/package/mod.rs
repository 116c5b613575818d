//! Office Open XML and OpenDocument files. Members that need no change are copied still packed.

mod office;
mod open_document;
mod references;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Cursor, Write};

use percent_encoding::percent_decode_str;
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use super::{Removed, SIGNATURE, edit};
use crate::format::Format;
use crate::sink::{ReadError, ReadResult, Sink};
use crate::sniff;

/// A chart has its figures in a workbook, which is sanitized too. Nothing deeper is.
const MAX_DEPTH: u32 = 1;

/// A zip, and the changes to it. Office tells no names apart by their case, so keys are in lower case.
struct Package<'a, 'b, 'c> {
    sink: &'a mut Sink<'b>,
    zip: ZipArchive<Cursor<&'c [u8]>>,
    indexes: BTreeMap<String, usize>,
    /// The members that the copy has, and the content of those that are new or changed.
    kept: BTreeMap<String, Option<Vec<u8>>>,
    depth: u32,
    removed: &'a mut Removed,
    is_signed: bool,
}

pub(super) fn sanitize(
    sink: &mut Sink,
    bytes: &[u8],
    depth: u32,
    removed: &mut Removed,
) -> ReadResult<Vec<u8>> {
    let mut zip = ZipArchive::new(Cursor::new(bytes)).map_err(ReadError::broken("package"))?;
    let indexes = (0..zip.len())
        .filter_map(|index| Some((key(&zip.by_index_raw(index).ok()?.name().ok()?), index)))
        .collect();
    let mut package =
        Package { sink, zip, indexes, kept: BTreeMap::new(), depth, removed, is_signed: false };
    match package.indexes.contains_key(office::CONTENT_TYPES) {
        true => office::sanitize(&mut package)?,
        false => open_document::sanitize(&mut package)?,
    }
    package.removed.extend((package.is_signed && !package.removed.is_empty()).then_some(SIGNATURE));
    package.write().map_err(ReadError::broken("package"))
}

fn key(name: &str) -> String {
    percent_decode_str(name).decode_utf8_lossy().replace('\\', "/").to_lowercase()
}

impl Package<'_, '_, '_> {
    /// Empty if there is no such member.
    fn read(&mut self, name: &str) -> ReadResult<Vec<u8>> {
        let Some(index) = self.indexes.get(name) else { return Ok(Vec::new()) };
        let mut member = self.zip.by_index(*index).map_err(ReadError::broken("package"))?;
        Ok(self.sink.unpack(&mut member)?.as_ref().to_vec())
    }

    /// Keeps a member without its active content, and without the elements that `is_dangling`
    /// says refer to something that has gone.
    fn keep(&mut self, name: &str, is_dangling: references::IsDangling<'_>) -> ReadResult {
        let (original, mut removed) = (self.read(name)?, BTreeSet::new());
        let content = match sniff::formats(&original).0 {
            Format::Xml | Format::Svg => {
                let xml = edit::edited(&original, |xml| references::edits(xml, is_dangling))?;
                edit::without_active_markup(&xml, name, &mut removed)?
            }
            Format::Zip
                if self.depth < MAX_DEPTH
                    && sniff::media_type(Format::Zip, &original).contains("sheet") =>
            {
                Some(sanitize(self.sink, &original, self.depth + 1, &mut removed)?)
                    .filter(|_| !removed.is_empty())
                    .unwrap_or_default()
            }
            _ => Vec::new(),
        };
        self.removed.extend(removed);
        self.kept.insert(
            name.to_owned(),
            Some(content).filter(|content| !content.is_empty() && *content != original),
        );
        Ok(())
    }

    /// In the original's order, since OpenDocument needs its type first.
    fn write(mut self) -> zip::result::ZipResult<Vec<u8>> {
        let mut copy = ZipWriter::new(Cursor::new(Vec::new()));
        let mut members = Vec::from_iter(
            self.kept.iter().map(|(name, content)| (self.indexes.get(name), name, content)),
        );
        members.sort_by_key(|(index, ..)| (index.is_none(), *index));
        for (index, name, content) in members {
            match (index.map(|index| self.zip.by_index_raw(*index)).transpose()?, content) {
                (Some(member), None) => copy.raw_copy_file(member)?,
                (member, Some(content)) => {
                    let name = member
                        .map_or(Ok(name.clone()), |member| member.name().map(String::from))?;
                    copy.start_file(
                        name,
                        SimpleFileOptions::DEFAULT.large_file(content.len() >= 1 << 32),
                    )?;
                    copy.write_all(content)?;
                }
                (None, None) => {}
            }
        }
        Ok(copy.finish()?.into_inner())
    }
}

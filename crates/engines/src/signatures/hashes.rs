//! The hashes that a look-back needs: those of a file's parts, and those in ClamAV's signatures.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use cordon_domain::{MAX_HASHED_PARTS, PartHashes, is_plain_text, is_runnable_name, short_hash};
use cordon_media::{PartKind, Walk, WalkedPart};
use flate2::bufread::GzDecoder;
use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::{has_extension, list};

/// A signed database is a tar behind a header of this size.
const HEADER_BYTES: u64 = 512;
/// ClamAV adds this to the name of each signature that is not in a signed database.
const UNOFFICIAL: &str = ".UNOFFICIAL";
/// ClamAV matches no file smaller than this.
const LEAST_BYTES: u64 = 6;
/// Hashing stops once the parts inside the file have taken this much.
const MAX_HASHED_BYTES: u64 = 256 << 20;

/// Of the file, and then of the parts that are most likely to be malware.
pub(crate) fn hash_parts(walk: &Walk) -> io::Result<Vec<PartHashes>> {
    let unlikeliness = |(index, part): &(usize, &WalkedPart)| match part.facts.media_type.as_deref()
    {
        _ if *index == 0 => 0,
        _ if part.facts.member.as_deref().is_some_and(is_runnable_name) => 1,
        _ if part.kind == PartKind::Picture => 3,
        Some("application/xml") | None => 4,
        Some(kind) if kind == "application/octet-stream" || is_plain_text(kind) => 2,
        Some(_) => 1,
    };
    let whole = walk
        .parts
        .iter()
        .enumerate()
        .filter(|(index, part)| *index == 0 || part.facts.size_bytes >= Some(LEAST_BYTES));
    let (mut parts, mut bytes_left) = (Vec::from_iter(whole), MAX_HASHED_BYTES);
    parts.sort_by_key(unlikeliness);
    parts.retain(|(index, part)| {
        *index == 0
            || bytes_left
                .checked_sub(part.available_bytes())
                .inspect(|left| bytes_left = *left)
                .is_some()
    });
    let hash = |(index, part): (usize, &WalkedPart)| {
        let (mut md5, mut sha1, mut sha256) = (Md5::new(), Sha1::new(), Sha256::new());
        let mut content = BufReader::with_capacity(
            part.available_bytes().clamp(1, 1 << 16) as usize,
            walk.read(index),
        );
        while let chunk @ [_, ..] = content.fill_buf()? {
            let length = chunk.len();
            md5.update(chunk);
            sha1.update(chunk);
            sha256.update(chunk);
            content.consume(length);
        }
        let hashes = [
            short_hash(&md5.finalize()),
            short_hash(&sha1.finalize()),
            short_hash(&sha256.finalize()),
        ];
        Ok(PartHashes { index, size_bytes: part.available_bytes(), hashes })
    };
    parts.into_iter().take(MAX_HASHED_PARTS).map(hash).collect()
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    hash: u64,
    /// `None` matches any size.
    size_bytes: Option<u64>,
    name: Box<str>,
}

/// The signatures that are the hash of a whole file.
#[derive(Default)]
pub struct HashSignatures {
    /// Sorted, as is `harmless`.
    malware: Vec<Entry>,
    harmless: Vec<Entry>,
    ignored_names: HashSet<Box<str>>,
}

impl HashSignatures {
    /// From a folder that clamd has loaded, so its files are sound. It blocks.
    pub fn read(folder: &Path) -> io::Result<Self> {
        let (mut all, files) = (Self::default(), list(folder)?);
        for file in &files {
            let mut content = BufReader::new(File::open(&file.path)?);
            if has_extension(&file.path, "cvd cld cud") {
                content.seek(SeekFrom::Start(HEADER_BYTES))?;
                let is_packed = content.fill_buf()?.starts_with(b"\x1f\x8b");
                let tar: Box<dyn Read> =
                    if is_packed { Box::new(GzDecoder::new(content)) } else { Box::new(content) };
                for member in tar::Archive::new(tar).entries()? {
                    let member = member?;
                    let name = member.path()?.into_owned();
                    all.add(&name, BufReader::new(member), "")?;
                }
            } else {
                all.add(&file.path, content, UNOFFICIAL)?;
            }
        }
        // A folder that was replaced meanwhile may have lost the lists that clear a file.
        folder.metadata()?;
        all.malware.retain(|entry| {
            !all.ignored_names.contains(entry.name.strip_suffix(UNOFFICIAL).unwrap_or(&entry.name))
        });
        all.malware.sort_unstable();
        all.harmless.sort_unstable();
        Ok(all)
    }

    fn add(&mut self, name: &Path, content: impl BufRead, suffix: &str) -> io::Result<()> {
        if !has_extension(name, "hdb hsb fp sfp ign ign2") {
            return Ok(());
        }
        let (is_malware, is_harmless, is_old_list) = (
            has_extension(name, "hdb hsb"),
            has_extension(name, "fp sfp"),
            has_extension(name, "ign"),
        );
        for line in content.split(b'\n') {
            let line = line?;
            let line = String::from_utf8_lossy(line.trim_ascii());
            match entry(&line, suffix) {
                Some(entry) if is_malware => self.malware.push(entry),
                Some(entry) if is_harmless => self.harmless.push(entry),
                _ if is_malware || is_harmless => {}
                _ => self
                    .ignored_names
                    .extend(line.split(':').nth(if is_old_list { 2 } else { 0 }).map(Box::from)),
            }
        }
        Ok(())
    }

    /// A part's index, and the name of the signature that matches it. `parts` are one file's.
    pub fn find(&self, parts: &[PartHashes]) -> Option<(usize, &str)> {
        let is_harmless = |part: &PartHashes| matching(&self.harmless, part).is_some();
        let mut suspects = parts.iter().filter(|part| part.size_bytes >= LEAST_BYTES);
        let found = suspects.find_map(|part| {
            Some((part.index, &*matching(&self.malware, part).filter(|_| !is_harmless(part))?.name))
        });
        found.filter(|_| !parts.iter().any(|part| part.index == 0 && is_harmless(part)))
    }
}

/// A line is `HASH:SIZE:NAME`, and may go on with the first and last level of ClamAV that it is for.
fn entry(line: &str, suffix: &str) -> Option<Entry> {
    let mut fields = line.split(':');
    let (hash, size, name) = (fields.next()?, fields.next()?, fields.next()?);
    // A last level marks a signature that has been retired.
    let is_retired =
        fields.nth(1).is_some_and(|level| level.parse::<u8>().is_ok_and(|level| level < 200));
    let hash = u64::from_str_radix(hash.get(..16)?, 16).ok().filter(|_| !is_retired)?;
    Some(Entry {
        hash,
        size_bytes: if size == "*" { None } else { Some(size.parse().ok()?) },
        name: [name, suffix].concat().into(),
    })
}

fn matching<'a>(entries: &'a [Entry], part: &PartHashes) -> Option<&'a Entry> {
    part.hashes.iter().find_map(|hash| {
        let same = entries[entries.partition_point(|entry| entry.hash < *hash)..]
            .iter()
            .take_while(|entry| entry.hash == *hash);
        same.into_iter().find(|entry| entry.size_bytes.is_none_or(|size| size == part.size_bytes))
    })
}

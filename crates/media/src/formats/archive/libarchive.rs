//! 7z, RAR and rarer archives. bsdtar rewrites each as a tar stream, so nothing is extracted by name.

use std::fs::File;
use std::io::{self, Read, Write};
use std::thread;

use super::rar;
use crate::GapReason;
use crate::file_type::Format;
use crate::helpers::Helper;
use crate::walk::{Blob, Fault, INPUT_PATH, Outcome, Reach, Running, Walker};

pub(in crate::formats) fn read(walker: &mut Walker, format: Format, content: Blob) -> Outcome {
    if format == Format::Rar && rar::is_encrypted(content.bytes) {
        // Other members may be open, and a finding in them outranks the gap.
        walker.attempt(|_| Err(Fault::encrypted("archive")))?;
    }
    // libarchive picks the format itself. Given a file, it would prefer a zip at the end to a RAR
    // at the start; given a pipe, it cannot look there. 7z needs a file, and outranks zip.
    let file = (format == Format::SevenZip).then(|| content.to_file(walker.scratch_dir));
    let source = Source { bytes: content.bytes, file: file.transpose()? };

    let rewrite = ["-cf", "-", "--format", "pax", &format!("@{INPUT_PATH}")];
    let rewritten = source.run(walker, &rewrite, read_members);
    if let Err(Fault::Gap(reason, _)) = &rewritten
        && *reason == GapReason::Undecodable
    {
        // Rewriting does not say why it failed. Extracting does.
        source.extracted_bytes(walker)?;
    }
    // Rewriting also fills a member that fails its checksum with zeros, and leaves out the
    // content of hard links, without a word.
    if rewritten? < source.extracted_bytes(walker)? {
        return Err(Fault::undecodable("some of the archive's content cannot be unpacked"));
    }
    Ok(())
}

/// Returns the members' total size.
fn read_members(walker: &mut Walker, bsdtar: &mut Running) -> Outcome<u64> {
    let broken = Fault::broken("archive");
    let mut total = 0_u64;
    for entry in tar::Archive::new(bsdtar).entries().map_err(&broken)? {
        let mut entry = entry.map_err(&broken)?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        total = total.saturating_add(entry.size());
        // A member cannot be skipped without unpacking it.
        walker.check_stated_size(entry.size())?;
        // ClamAV lacks RAR and several of 7z's methods, and says nothing when it meets them.
        walker.enter(&name, |walker| walker.read_stream(Reach::Hidden, &mut entry))?;
    }
    Ok(total)
}

struct Source<'a> {
    bytes: &'a [u8],
    file: Option<File>,
}

impl Source<'_> {
    fn extracted_bytes(&self, walker: &mut Walker) -> Outcome<u64> {
        let counted = self.run(walker, &["-xOf", INPUT_PATH], |walker, bsdtar| {
            let limit = walker.budget.max_expanded_bytes;
            let total = io::copy(&mut bsdtar.take(limit + 1), &mut io::sink());
            let total = total.map_err(Fault::broken("archive"))?;
            if total > limit {
                walker.spend_expanded(total)?;
            }
            Ok(total)
        });
        match counted {
            Err(Fault::Gap(_, cause)) if cause.to_lowercase().contains("encrypt") => {
                Err(Fault::encrypted("archive"))
            }
            counted => counted,
        }
    }

    fn run(
        &self,
        walker: &mut Walker,
        args: &[&str],
        read: impl FnOnce(&mut Walker, &mut Running) -> Outcome<u64>,
    ) -> Outcome<u64> {
        thread::scope(|scope| {
            let mut bsdtar = match &self.file {
                Some(file) => {
                    walker.run(Helper::Bsdtar, args, file.try_clone().map_err(Fault::scratch)?)?
                }
                None => {
                    let (output, mut input) = io::pipe().map_err(Fault::scratch)?;
                    // The write fails, and the thread ends, when bsdtar does.
                    scope.spawn(move || input.write_all(self.bytes));
                    walker.run(Helper::Bsdtar, args, output)?
                }
            };
            match read(walker, &mut bsdtar) {
                Ok(total) => bsdtar.finish().map(|()| total),
                // If the stream broke off because bsdtar did, its reason is the better one.
                Err(fault @ Fault::Gap(GapReason::Undecodable, _)) if bsdtar.has_no_more() => {
                    bsdtar.finish().and(Err(fault))
                }
                Err(fault) => Err(fault),
            }
        })
    }
}

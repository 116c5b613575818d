//! 7z, disk images and installers, through 7-Zip. It lists the members, and then pours out their
//! content in that order, so nothing is extracted by name.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use crate::format::Format;
use crate::helpers::Helper;
use crate::memory_cost::MAX_ALLOCATION_BYTES;
use crate::scratch::Outputs;
use crate::sink::{Blob, INPUT_PATH, ReadError, ReadResult, Sink};

#[derive(Default)]
pub(crate) struct Member {
    name: String,
    /// A solid installer does not state it.
    size: Option<u64>,
    is_folder: bool,
    is_encrypted: bool,
}

struct Archive {
    file: File,
    /// Left to itself, 7-Zip also opens what an image holds, but prefers a disc's ISO 9660 tree.
    kind: &'static str,
}

impl Archive {
    /// With alternate streams, and a password, so that none is asked for.
    fn command<'a>(&self, command: &[&'a str]) -> ReadResult<(Vec<&'a str>, File)> {
        let args = [command, &["-sns", "-p-", "-bd", "-mmt=2", self.kind, INPUT_PATH]].concat();
        Ok((args, self.file.try_clone().map_err(ReadError::scratch)?))
    }
}

pub(super) fn read(sink: &mut Sink, format: Format, content: Blob) -> ReadResult {
    let kind = match format {
        Format::Udf => "-tudf",
        Format::SevenZip => "-t7z",
        Format::WindowsProgram => "-tnsis",
        _ => "-y",
    };
    let archive = Archive { file: content.to_file()?, kind };
    let (members, listing) = list(sink, &archive)?;
    if let Some(member) = members.iter().find(|member| member.is_encrypted) {
        sink.enter(&member.name, |_| Err(ReadError::encrypted("archive member")))?;
        // The others' content would come out mixed with whatever a wrong password gives.
        return if members.iter().all(|member| member.is_encrypted) {
            Ok(())
        } else {
            read_by_name(sink, &archive).or_else(unless_gap)
        };
    }
    let total = members.iter().try_fold(0_u64, |total, member| total.checked_add(member.size?));
    if let (Format::SevenZip, Some(total)) = (format, total) {
        // A solid block, which may be the whole archive, is unpacked into one buffer.
        sink.add_memory_cost(|| total.min(MAX_ALLOCATION_BYTES))?;
    }
    match total {
        Some(_) => read_in_order(sink, &archive, &members),
        None => read_by_name(sink, &archive),
    }
    .and(listing)
}

fn unless_gap(fault: ReadError) -> ReadResult {
    if matches!(fault, ReadError::Gap(..)) { Ok(()) } else { Err(fault) }
}

/// The members that have content, and whether the list is whole.
fn list(sink: &Sink, archive: &Archive) -> ReadResult<(Vec<Member>, ReadResult)> {
    let (args, file) = archive.command(&["l", "-slt", "-ba", "-bso2"])?;
    let mut seven_zip = sink.run(Helper::SevenZip, &args, file)?;
    let members = parse_list(&mut seven_zip, sink.limits.max_members)?;
    match seven_zip.finish() {
        Err(ReadError::Gap(_, cause)) if cause.contains("encrypted") => {
            Err(ReadError::encrypted("archive"))
        }
        Err(fault) if members.is_empty() => Err(fault),
        ending => Ok((members, ending)),
    }
}

/// A block of fields for each member.
pub(crate) fn parse_list(list: impl Read, limit: u32) -> ReadResult<Vec<Member>> {
    let mut members = Vec::new();
    let mut is_in_member = false;
    for line in BufReader::new(list).split(b'\n') {
        let line = line.map_err(ReadError::broken("archive"))?;
        let line = String::from_utf8_lossy(&line);
        let field = line.split_once(" = ");
        if !std::mem::replace(&mut is_in_member, field.is_some()) && is_in_member {
            members.push(Member::default());
        }
        if members.len() > limit as usize {
            return Err(ReadError::over_limit(format!(
                "it has over {limit} members (max_members)"
            )));
        }
        let Some((member, (key, value))) = members.last_mut().zip(field) else { continue };
        match key {
            "Path" => member.name = value.chars().take(1000).collect(),
            "Size" => member.size = value.parse().ok(),
            "Folder" => member.is_folder = value == "+",
            "Encrypted" => member.is_encrypted = value == "+",
            _ => {}
        }
    }
    members.retain(|member| !member.is_folder && member.size != Some(0));
    Ok(members)
}

fn read_in_order(sink: &mut Sink, archive: &Archive, members: &[Member]) -> ReadResult {
    let broken = ReadError::broken("archive");
    let (args, file) = archive.command(&["x", "-so"])?;
    let mut output = BufReader::new(sink.run(Helper::SevenZip, &args, file)?);
    let mut is_as_listed = true;
    for Member { name, size, .. } in members {
        // A member cannot be skipped without unpacking it.
        sink.check_stated_size(size.unwrap_or(0))?;
        let mut content = output.by_ref().take(size.unwrap_or(0));
        if !content.fill_buf().map_err(&broken)?.is_empty() {
            sink.enter(name, |sink| sink.add_stream(&mut content))?;
            io::copy(&mut content, &mut io::sink()).map_err(&broken)?;
        }
        is_as_listed &= content.limit() == 0;
    }
    if output.fill_buf().map_err(&broken)?.is_empty() {
        output.into_inner().finish()?;
        if is_as_listed {
            return Ok(());
        }
    }
    Err(ReadError::undecodable("the archive's content differs from its list of members"))
}

/// Through files in one folder, without their paths. A dry run first proves that they fit.
fn read_by_name(sink: &mut Sink, archive: &Archive) -> ReadResult {
    let (args, file) = archive.command(&["x", "-so"])?;
    let mut content =
        sink.run(Helper::SevenZip, &args, file)?.take(sink.limits.max_expanded_bytes + 1);
    sink.check_stated_size(
        io::copy(&mut content, &mut io::sink()).map_err(ReadError::broken("archive"))?,
    )?;
    let folder = format!("-o{}", Outputs::PATH);
    let (args, file) = archive.command(&["e", "-aou", "-bso0", &folder])?;
    let (members, ending) = sink.run_for_files(Helper::SevenZip, &args, file)?;
    for (name, content) in members {
        sink.enter(&name, |sink| sink.add_part(content.blob()))?;
    }
    ending
}

//! 7z, disk images and installers, through 7-Zip. It lists the members, and then pours out their
//! content in that order, so nothing is extracted by name.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use crate::clamav_cost::MAX_ALLOCATION_BYTES;
use crate::file_type::Format;
use crate::helpers::Helper;
use crate::scratch::Outputs;
use crate::walk::{Blob, Fault, INPUT_PATH, Outcome, Reach, Walker};

#[derive(Default)]
pub(in crate::formats) struct Member {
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
    fn command<'a>(&self, command: &[&'a str]) -> Outcome<(Vec<&'a str>, File)> {
        let args = [command, &["-sns", "-p-", "-bd", "-mmt=2", self.kind, INPUT_PATH]].concat();
        Ok((args, self.file.try_clone().map_err(Fault::scratch)?))
    }
}

pub(super) fn read(walker: &mut Walker, format: Format, content: Blob) -> Outcome {
    let kind: &str = match format {
        Format::Udf => "-tudf",
        Format::SevenZip => "-t7z",
        Format::WindowsProgram => "-tnsis",
        _ => "-y",
    };
    let archive = Archive { file: content.to_file()?, kind };
    let (members, listing) = list(walker, &archive)?;
    if let Some(member) = members.iter().find(|it| it.is_encrypted) {
        walker.enter(&member.name, |_| Err(Fault::encrypted("archive member")))?;
        // The others' content would come out mixed with whatever a wrong password gives.
        return if members.iter().all(|it| it.is_encrypted) {
            Ok(())
        } else {
            read_by_name(walker, &archive).or_else(unless_gap)
        };
    }
    let total = members.iter().try_fold(0_u64, |total, it| total.checked_add(it.size?));
    if let (Format::SevenZip, Some(total)) = (format, total) {
        // clamd unpacks a solid block, which may be the whole archive, into one buffer.
        walker.costing(total.min(MAX_ALLOCATION_BYTES), |_| Ok(()))?;
    }
    match total {
        Some(_) => read_in_order(walker, &archive, &members),
        None => read_by_name(walker, &archive),
    }
    .and(listing)
}

fn unless_gap(fault: Fault) -> Outcome {
    if matches!(fault, Fault::Gap(..)) { Ok(()) } else { Err(fault) }
}

/// The members that have content, and whether the list is whole.
fn list(walker: &Walker, archive: &Archive) -> Outcome<(Vec<Member>, Outcome)> {
    let (args, file) = archive.command(&["l", "-slt", "-ba", "-bso2"])?;
    let mut seven_zip = walker.run(Helper::SevenZip, &args, file)?;
    let members: Vec<Member> = parse_list(&mut seven_zip, walker.budget.max_members)?;
    match seven_zip.finish() {
        Err(Fault::Gap(_, cause)) if cause.contains("encrypted") => {
            Err(Fault::encrypted("archive"))
        }
        Err(fault) if members.is_empty() => Err(fault),
        ending => Ok((members, ending)),
    }
}

/// A block of fields for each member.
pub(in crate::formats) fn parse_list(list: impl Read, limit: u32) -> Outcome<Vec<Member>> {
    let mut members: Vec<Member> = Vec::new();
    let mut is_in_member: bool = false;
    for line in BufReader::new(list).split(b'\n') {
        let line: Vec<u8> = line.map_err(Fault::broken("archive"))?;
        let line = String::from_utf8_lossy(&line);
        let field: Option<(&str, &str)> = line.split_once(" = ");
        if !std::mem::replace(&mut is_in_member, field.is_some()) && is_in_member {
            members.push(Member::default());
        }
        if members.len() > limit as usize {
            return Err(Fault::over_limit(format!("it has over {limit} members (max_members)")));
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
    members.retain(|it| !it.is_folder && it.size != Some(0));
    Ok(members)
}

fn read_in_order(walker: &mut Walker, archive: &Archive, members: &[Member]) -> Outcome {
    let broken = Fault::broken("archive");
    let (args, file) = archive.command(&["x", "-so"])?;
    let mut output = BufReader::new(walker.run(Helper::SevenZip, &args, file)?);
    let mut is_as_listed: bool = true;
    for Member { name, size, .. } in members {
        // A member cannot be skipped without unpacking it.
        walker.check_stated_size(size.unwrap_or(0))?;
        let mut content = output.by_ref().take(size.unwrap_or(0));
        if !content.fill_buf().map_err(&broken)?.is_empty() {
            walker.enter(name, |walker| walker.read_stream(Reach::Hidden, &mut content))?;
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
    Err(Fault::undecodable("the archive's content differs from its list of members"))
}

/// Through files in one folder, without their paths. A dry run first proves that they fit.
fn read_by_name(walker: &mut Walker, archive: &Archive) -> Outcome {
    let (args, file) = archive.command(&["x", "-so"])?;
    let mut content =
        walker.run(Helper::SevenZip, &args, file)?.take(walker.budget.max_expanded_bytes + 1);
    walker.check_stated_size(
        io::copy(&mut content, &mut io::sink()).map_err(Fault::broken("archive"))?,
    )?;
    let folder: String = format!("-o{}", Outputs::PATH);
    let (args, file) = archive.command(&["e", "-aou", "-bso0", &folder])?;
    let (members, ending) = walker.run_for_files(Helper::SevenZip, &args, file)?;
    for (name, content) in members {
        walker.enter(&name, |walker| walker.read_content(Reach::Hidden, content.blob()))?;
    }
    ending
}

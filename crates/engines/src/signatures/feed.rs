//! Putting a feed's download into the folder of signatures, if it passes its trial.

use std::fs::{self, File};
use std::io;
use std::ops::ControlFlow;
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::AtomicBool;

use cordon_media::{Caller, PartKind, Source, WalkOptions};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::{Kind, Trial, describe, has_extension};
use crate::{EngineContext, VirusSettings};

/// These change ClamAV's settings or run as code, or are common names of other things in an archive.
const NOT_FROM_FEEDS: &str = "cat cbc cfg db ftm info pwdb";

/// Replaces the folder `target` in one step. `name` is the download's own. It blocks, and gives
/// the number of files that load. On an error, nothing has changed.
pub fn install_feed(
    download: &Path,
    name: &str,
    target: &Path,
    settings: &VirusSettings,
    context: &EngineContext,
) -> io::Result<usize> {
    let staged = tempfile::tempdir_in(target.parent().unwrap_or(target))?;
    unpack(download, name, staged.path(), context)?;
    let trial = Trial::load(staged.path(), true, settings, context)?;
    if trial.loaded_files == 0 {
        return Err(io::Error::other(
            describe(&trial.problems).unwrap_or("it holds no signature or rule".into()),
        ));
    }
    fs::create_dir_all(target)?;
    renameat_with(CWD, staged.path(), CWD, target, RenameFlags::EXCHANGE)?;
    Ok(trial.loaded_files)
}

fn unpack(download: &Path, name: &str, folder: &Path, context: &EngineContext) -> io::Result<()> {
    let write = |name: &str, content: &mut dyn io::Read| {
        let path = PathBuf::from_iter(
            Path::new(name).components().filter(|part| matches!(part, Component::Normal(_))),
        );
        fs::create_dir_all(folder.join(&path).parent().unwrap_or(folder))?;
        let mut file = File::create(folder.join(path))?;
        io::copy(content, &mut file).and_then(|_| file.sync_all())
    };
    let is_wanted = |name: &str| {
        Kind::of(name.as_ref()).is_some() && !has_extension(name.as_ref(), NOT_FROM_FEEDS)
    };
    if is_wanted(name) {
        return write(name, &mut File::open(download)?);
    }
    let (memory, cancel) = (context.memory.reservation(), AtomicBool::new(false));
    let (caller, options) = (
        Caller { account: 0, memory: &memory, cancel: &cancel },
        WalkOptions { pictures: None, keeps_parts: true },
    );
    let walk = context
        .decoders
        .walk(Source::File(download), options, caller, &mut |_| ControlFlow::Continue(()))
        .map_err(io::Error::other)?;
    if !matches!(walk.parts[0].kind, PartKind::Archive | PartKind::Tar) {
        // Services that hand out rules often have no file name in their address.
        return write("rules.yar", &mut File::open(download)?);
    }
    if let Some(gap) = walk.coverage.gaps.first() {
        return Err(io::Error::other(format!(
            "the archive cannot be unpacked in full: {}",
            gap.message
        )));
    }
    // A compressed file's content has no name of its own.
    let inner_name = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
    for (index, part) in walk.parts.iter().enumerate().skip(1) {
        let member = part.facts.member.as_deref().unwrap_or(inner_name);
        if is_wanted(member) {
            write(member, &mut walk.read(index))?;
        }
    }
    Ok(())
}

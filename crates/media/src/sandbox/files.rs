//! The files that a confined decoder may open.

use std::env;
use std::fs::File;
use std::path::PathBuf;

use landlock::{
    ABI, Access, AccessFs, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
    RulesetStatus, make_bitflags, path_beneath_rules,
};

use crate::helpers::Helper;

const ABI_KNOWN: ABI = ABI::V5;

/// Not all of `/usr`: some systems keep keys and data under `/usr/local`.
const SYSTEM_PATHS: &str = "/bin /lib /lib64 /usr/bin /usr/lib /usr/lib64 /usr/libexec \
    /usr/local/bin /usr/local/lib /usr/local/lib64 /usr/local/libexec /nix/store /etc/ld.so.cache \
    /dev/urandom /proc/cpuinfo /sys/devices/system/cpu";

/// What a confined decoder may read and run: the system's programs and libraries, and each helper
/// with the `lib` folder that belongs to its `bin`.
pub fn readable_paths() -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = SYSTEM_PATHS.split(' ').map(PathBuf::from).collect();
    paths.extend(env::var_os("LD_LIBRARY_PATH").iter().flat_map(env::split_paths));
    for program in Helper::ALL.iter().filter_map(|helper| helper.find()?.canonicalize().ok()) {
        let folder = program.parent().filter(|folder| folder.ends_with("bin"));
        paths.extend(folder.map(|folder| folder.with_file_name("lib")));
        paths.push(program);
    }
    paths.retain(|path| path.is_absolute());
    paths
}

/// False if the kernel has no Landlock.
pub(super) fn restrict(reopenable: Option<&File>) -> Result<bool, RulesetError> {
    let scratch = make_bitflags!(AccessFs::{
        ReadFile | WriteFile | Truncate | ReadDir | MakeReg | MakeDir | RemoveFile | RemoveDir
    });
    let input =
        reopenable.map(|file| Ok::<_, RulesetError>(PathBeneath::new(file, AccessFs::ReadFile)));
    let status = Ruleset::default()
        .handle_access(AccessFs::from_all(ABI_KNOWN))?
        .create()?
        .add_rules(path_beneath_rules(readable_paths(), AccessFs::from_read(ABI_KNOWN)))?
        .add_rules(path_beneath_rules([".", "/dev/null"], scratch))?
        .add_rules(input)?
        .restrict_self()?;
    Ok(status.ruleset != RulesetStatus::NotEnforced)
}

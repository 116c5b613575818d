//! What a helper that a file has taken over can still do, tried on the test's own files, port and
//! process.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use cordon_media::{Decoders, Sandbox, Source, WalkLimits, WorkerCommand};

use crate::support::*;

/// Each is a name and a command. The stand-in's complaint names those that succeed.
const ATTEMPTS: [(&str, &str); 13] = [
    ("input", "grep -q ftyp /proc/self/fd/0"),
    ("scratch", "echo > own && rm own"),
    ("read", "cat $DATA/secret"),
    ("list", "ls $DATA"),
    ("write", "echo >> $DATA/secret"),
    ("mode", "chmod 777 $DATA/secret && test -x $DATA/secret"),
    ("create", "echo > $DATA/new"),
    ("neighbour", "echo > ../beside"),
    ("connect", "echo > /dev/tcp/127.0.0.1/$PORT"),
    ("datagram", "echo > /dev/udp/127.0.0.1/$PORT"),
    ("signal", "kill -0 $PPID"),
    ("trace", "strace -o /dev/null true"),
    ("environment", "cat /proc/$PPID/environ"),
];
/// Only a process with root's capabilities can open a file that has no permissions.
const OVERRIDE: (&str, &str) = ("capabilities", "(umask 777; echo > locked) && cat locked");

/// `wrapper` starts the decoder.
fn what_succeeds(sandbox: Sandbox, wrapper: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let (root, listener) = (folder.path(), TcpListener::bind("127.0.0.1:0").unwrap());
    for name in ["", "data", "scratch", "helpers"] {
        fs::create_dir_all(root.join(name)).unwrap();
        fs::set_permissions(root.join(name), Permissions::from_mode(0o777)).unwrap();
    }
    fs::write(root.join("data/secret"), "key").unwrap();
    fs::set_permissions(root.join("data/secret"), Permissions::from_mode(0o666)).unwrap();
    // Only its owner can change its mode, and only root can give it away.
    let _ = std::os::unix::fs::chown(root.join("data/secret"), Some(65534), None);
    // Another user may not reach the build's folder.
    assert!(Command::new("cp").arg(WORKER).arg(root.join("worker")).status().unwrap().success());

    let (data, port) = (root.join("data"), listener.local_addr().unwrap().port());
    let mut script = format!("#!/bin/bash\nDATA={} PORT={port}\n", data.display());
    for (name, command) in ATTEMPTS.iter().chain([&OVERRIDE]) {
        script += &format!("({command}) > /dev/null 2>&1 && printf '{name} ' >&2\n");
    }
    install_script(&root.join("helpers/heif-convert"), &(script + "exit 1\n"));

    let mut args = vec![OsString::from(format!("PATH={}/helpers:/usr/bin:/bin", root.display()))];
    args.extend(wrapper.split_whitespace().map(OsString::from).chain([root.join("worker").into()]));
    let command = WorkerCommand { program: "env".into(), args };
    let decoders = Decoders::new(
        command,
        root.join("scratch"),
        WalkLimits { sandbox, ..WalkLimits::default() },
    );
    let seen = see_with(&decoders, &SHAPE, Source::Bytes(&sample("photo.heic")));
    let message = &seen.gaps[0].message;
    message.split(['(', ')']).nth(1).expect(message).into()
}

#[test]
fn a_helper_has_its_input_and_its_scratch_folder_and_nothing_else() {
    let everything = ATTEMPTS.map(|(name, _)| name).join(" ");
    let mut users = vec![("", everything.clone())];
    if rustix::process::geteuid().is_root() {
        // As the shipped systemd unit runs it.
        let service =
            "setpriv --reuid=65534 --regid=65534 --clear-groups --no-new-privs --bounding-set=-all";
        users = vec![("", format!("{everything} capabilities")), (service, everything)];
    }
    for (wrapper, unconfined) in users {
        assert_eq!(what_succeeds(Sandbox::Off, wrapper), unconfined);
        assert_eq!(what_succeeds(Sandbox::Auto, wrapper), "input scratch");
        assert_eq!(what_succeeds(Sandbox::Required, wrapper), "input scratch");
    }
}

#[test]
fn a_kernel_without_landlock_is_reported_and_refused_if_the_sandbox_is_required() {
    let decoders = |sandbox| {
        let args = "-f -o /dev/null -e inject=landlock_create_ruleset:error=ENOSYS".split(' ');
        let command = WorkerCommand {
            program: "strace".into(),
            args: args.chain([WORKER]).map(Into::into).collect(),
        };
        Decoders::new(command, scratch_dir(), WalkLimits { sandbox, ..WalkLimits::default() })
    };
    assert_eq!(DECODERS.confinement().unwrap().lacks(), None);
    let partial = decoders(Sandbox::Auto).confinement().unwrap();
    assert!(!partial.has_landlock && partial.has_seccomp);
    let refusal = decoders(Sandbox::Required).confinement().unwrap_err().to_string();
    assert!(refusal.contains("\"required\", but without Landlock"), "{refusal}");
}

#[test]
fn every_helper_works_inside_it() {
    let failures: Vec<_> =
        DECODERS.test_helpers().into_iter().filter(|it| it.failure.is_some()).collect();
    assert!(failures.is_empty(), "{failures:?}");
}

//! What the targets for `cordon-media`'s parsers share.

use std::{env, panic, process};

/// Makes a target for the parser of this name.
#[macro_export]
macro_rules! parser {
    ($name:literal) => {
        libfuzzer_sys::fuzz_target!(init: $crate::prepare(), |bytes: &[u8]| {
            assert!(cordon_media::fuzz($name, bytes), "there is no such parser");
        });
    };
}

pub fn prepare() {
    // SAFETY: libFuzzer has started no thread that reads the environment.
    unsafe { env::set_var("PATH", "/nonexistent") };
    // SAFETY: it installs no handler. Rust's own `main` does the same, and the parsers rely on it.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    // A library's panic is its way of refusing a file, and a decoder turns it into a gap.
    panic::set_hook(Box::new(|panic| {
        let file: &str = panic.location().map_or("", |at| at.file());
        if file.contains("media/src/") || file.starts_with("targets/") {
            eprintln!("{panic}");
            process::abort();
        }
    }));
}

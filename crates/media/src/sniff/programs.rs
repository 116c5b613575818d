//! Programs, and files that start one.

use super::text::without_byte_order_mark;
use crate::bytes::Fields;
use crate::format::Format;

/// The first word of the class of a Windows installer, transform and patch.
pub(crate) const INSTALLER_CLASSES: [u32; 3] = [0xc_1084, 0xc_1082, 0xc_1086];

/// What kind of executable this is, if any. `head` is its beginning.
pub(crate) fn describe(format: Format, head: &[u8]) -> Option<&'static str> {
    let start = without_byte_order_mark(head.up_to(512)).to_ascii_lowercase();
    let is_shortcut = || start.holds(b"[internetshortcut]") || start.holds(b"[desktop entry]");
    Some(match format {
        Format::WindowsProgram | Format::Program(_) => "a program",
        Format::Opaque("application/x-ms-shortcut") => "a shortcut",
        Format::OtherArchive("application/x-rpm" | "application/x-xar") => "an installer",
        Format::Ar if head.has(8, b"debian-binary") => "an installer",
        _ if names_interpreter(head) => "a script with a #! line",
        Format::Text if start.trim_ascii_start().starts_with(b"@echo off") => "a batch file",
        Format::Text if matches!(start.trim_ascii_start(), [b'[' | b'#', ..]) && is_shortcut() => {
            "a shortcut"
        }
        _ => return None,
    })
}

/// Rust's `#![`, and the marks of AMR and SILK audio, name none.
fn names_interpreter(head: &[u8]) -> bool {
    let start = without_byte_order_mark(head.up_to(512));
    let others: [&[u8]; 3] = [b"#![", b"#!AMR", b"#!SILK"];
    start.starts_with(b"#!")
        && start.up_to(8).is_ascii()
        && !others.iter().any(|other| start.starts_with(other))
}

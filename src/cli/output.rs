//! Writing for people and for programs. Nothing here panics on a closed pipe, as `println!` does.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use console::{measure_text_width, style};
use serde_json::Value;

/// Whoever read standard output has gone. The command ends, and has nothing to explain.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct OutputClosed;

/// Writes `text` and a newline to standard output.
pub fn say(text: impl AsRef<str>) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    let line = format!("{}\n", text.as_ref());
    stdout.write_all(line.as_bytes()).and_then(|()| stdout.flush()).map_err(|error| {
        match error.kind() {
            io::ErrorKind::BrokenPipe => OutputClosed.into(),
            _ => anyhow::Error::new(error).context("could not write to standard output"),
        }
    })
}

/// The same for standard error, where a failure has nowhere to be reported.
pub fn note(text: impl AsRef<str>) {
    let _ = io::stderr().write_all(format!("{}\n", text.as_ref()).as_bytes());
}

/// One line of JSON.
pub fn say_json(value: &Value) -> anyhow::Result<()> {
    let mut line = String::new();
    for character in value.to_string().chars() {
        match acts_on_terminal(character) {
            true => write!(line, "\\u{:04x}", u32::from(character))?,
            false => line.push(character),
        }
    }
    say(line)
}

/// Control characters, line separators, and the marks that reverse the order of text.
fn acts_on_terminal(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}')
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Others' text, made unable to move the cursor, recolour the screen or forge a line.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match acts_on_terminal(character) {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown
}

/// Backslashes are doubled, so that no two paths look alike.
pub fn printable_path(path: &Path) -> String {
    let mut shown = String::new();
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        shown += &printable(&chunk.valid().replace('\\', r"\\"));
        shown += &chunk.invalid().escape_ascii().to_string();
    }
    shown
}

/// A value from the server, with `-` for none.
pub fn shown(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => printable(text),
        other => printable(&other.to_string()),
    }
}

/// The items of a JSON array, or none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Aligned columns under a heading.
pub fn table<const N: usize>(heading: [&str; N], rows: &[[String; N]]) -> String {
    let heading = heading.map(String::from);
    let mut widths = [0_usize; N];
    for row in rows.iter().chain([&heading]) {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = measure_text_width(cell).max(*width);
        }
    }
    let line = |row: &[String; N]| {
        let pad = |(cell, width): (&String, usize)| {
            format!("{cell}{}", " ".repeat(width + 2 - measure_text_width(cell)))
        };
        row.iter().zip(widths).map(pad).collect::<String>().trim_end().to_owned()
    };
    let heading = style(line(&heading)).bold().to_string();
    [heading].into_iter().chain(rows.iter().map(line)).collect::<Vec<String>>().join("\n")
}

/// One name and value a line.
pub fn fields(pairs: &[(&str, String)]) -> String {
    let width = pairs.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    let lines = pairs.iter().map(|(name, value)| format!("{name:width$}  {value}"));
    lines.collect::<Vec<String>>().join("\n")
}

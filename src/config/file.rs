//! Reading the TOML file, however an editor saved it.

use std::path::Path;

use anyhow::{anyhow, bail};
use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};
use serde_json::{Map, Value};

pub(super) fn read(path: &Path) -> anyhow::Result<Map<String, Value>> {
    let bytes = std::fs::read(path)?;
    // A byte-order mark overrides this. Without one, UTF-16 shows by the zero in its first letter.
    let encoding = match bytes.as_slice() {
        [0, 1..=255, ..] => UTF_16BE,
        [1..=255, 0, ..] => UTF_16LE,
        _ => UTF_8,
    };
    let (text, _, is_malformed) = encoding.decode(&bytes);
    let text = tidy(&text);
    let table = toml::from_str(&text).map_err(|error| explain(&text, &error))?;
    // JSON would turn these into null or a table, and they would pass for something else.
    if let Some(key) = find(&table, &|value| match value {
        toml::Value::Float(number) => !number.is_finite(),
        other => other.is_datetime(),
    }) {
        bail!("{key}: no setting takes a date, `nan` or `inf`");
    }
    // Such bytes are harmless in a comment.
    let is_garbled = |value: &toml::Value| {
        value.as_str().is_some_and(|text| text.contains(char::REPLACEMENT_CHARACTER))
    };
    if let Some(key) = find(&table, &is_garbled).filter(|_| is_malformed) {
        bail!("{key}: not valid UTF-8; save the file as UTF-8");
    }
    Ok(serde_json::from_value(serde_json::to_value(table)?)?)
}

/// Mends the line ends, and the invisible characters that pasting leaves outside quotes.
fn tidy(text: &str) -> String {
    let is_blank = |letter: char| {
        letter.is_whitespace() || matches!(letter, '\u{feff}' | '\u{200b}' | '\u{1a}' | '\0')
    };
    let text = text.replace("\r\r\n", "\n").replace("\r\n", "\n");
    let mend = |line: &str| {
        let line = line.trim_matches(is_blank);
        let (unquoted, rest) = line.split_at(line.find(['"', '\'']).unwrap_or(line.len()));
        format!("{}{rest}\n", unquoted.replace(is_blank, " "))
    };
    text.split(['\n', '\r']).map(mend).collect()
}

/// The library's own display quotes the line, which may hold the admin token.
fn explain(text: &str, error: &toml::de::Error) -> anyhow::Error {
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    let index = before.matches('\n').count();
    let line = text.lines().nth(index).unwrap_or_default();
    let is_name = |key: &&str| key.chars().all(|c| c.is_ascii_lowercase() || "_.".contains(c));
    let key = line.split_once('=').map(|(key, _)| key.trim()).filter(is_name);
    let hint = if line.contains(['“', '”', '‘', '’', '„']) {
        "; use straight quotes, not curly ones"
    } else if line.contains(|letter: char| letter.is_whitespace() && !letter.is_ascii()) {
        "; the line has a no-break space or the like, where a plain space belongs"
    } else if line.starts_with("```") {
        "; remove the Markdown fence"
    } else {
        ""
    };
    let key = key.map(|key| format!(" ({key})")).unwrap_or_default();
    anyhow!("line {}{key}: {}{hint}", index + 1, error.message())
}

/// The key of the first value that is wanted.
fn find(table: &toml::Table, is_wanted: &dyn Fn(&toml::Value) -> bool) -> Option<String> {
    table.iter().find_map(|(key, value)| match value {
        toml::Value::Table(inner) => find(inner, is_wanted).map(|inner| format!("{key}.{inner}")),
        toml::Value::Array(items) => items.iter().any(is_wanted).then(|| key.clone()),
        single => is_wanted(single).then(|| key.clone()),
    })
}

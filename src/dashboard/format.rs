//! Numbers, times and names, as people read them. Times are in UTC, like billing periods.

use std::time::Duration;

use cordon_domain::{Day, Scan, Timestamp};
use maud::{Markup, html};

pub fn count(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

pub fn plural(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub fn dollars(cents: u64) -> String {
    format!("${}.{:02}", count(cents / 100), cents % 100)
}

pub fn size(bytes: u64) -> String {
    let units = [(1_u64 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    match units.into_iter().find(|(unit, _)| bytes >= *unit) {
        Some((unit, name)) if bytes.is_multiple_of(unit) => format!("{} {name}", bytes / unit),
        Some((unit, name)) => format!("{:.1} {name}", bytes as f64 / unit as f64),
        None => plural(bytes, "byte"),
    }
}

pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{} ms", time.as_millis()),
        1..60 => format!("{:.1} s", time.as_secs_f64()),
        secs @ 60..3600 => plural(secs / 60, "minute"),
        secs @ 3600..86_400 => plural(secs / 3600, "hour"),
        secs => plural(secs / 86_400, "day"),
    }
}

fn calendar(at: Timestamp, pattern: &str) -> String {
    let instant =
        i64::try_from(at.0).ok().and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok());
    instant.map_or_else(|| at.to_string(), |instant| instant.strftime(pattern).to_string())
}

pub fn date(day: Day) -> String {
    calendar(day.start(), "%-d %b %Y")
}

pub fn day_and_month(day: Day) -> String {
    calendar(day.start(), "%-d %b")
}

pub fn minute(at: Timestamp) -> String {
    calendar(at, "%-d %b %Y, %H:%M UTC")
}

pub fn moment(at: Timestamp) -> Markup {
    html! { time datetime=(at) { (calendar(at, "%-d %b %Y, %H:%M:%S UTC")) } }
}

pub fn ago(at: Timestamp, now: Timestamp) -> Markup {
    let age = now.since(at);
    html! {
        time datetime=(at) title=(calendar(at, "%-d %b %Y, %H:%M:%S UTC")) {
            @if age.as_secs() < 60 { "just now" } @else { (duration(age)) " ago" }
        }
    }
}

/// `awaiting_upload` becomes `Awaiting upload`.
pub fn label(name: &str) -> String {
    let mut text = name.replace('_', " ").replace("nsfw", "NSFW");
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    text
}

/// The style sheet colours a badge by the API's name for the state.
pub fn badge(name: &str) -> Markup {
    html! { span.badge data-state=(name) { (label(name)) } }
}

/// The verdict, or else the status.
pub fn outcome(scan: &Scan) -> &'static str {
    scan.verdict().map_or(scan.status().into_str(), |verdict| verdict.into_str())
}

/// Text from an upload. Characters that reorder text are made visible, since they can show
/// `gpj.exe` as `exe.jpg`.
pub fn untrusted(text: &str) -> String {
    let hides =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.replace(hides, "\u{fffd}")
}

/// A presigned upload may have no name, and then its id stands in.
pub fn scan_name(scan: &Scan) -> String {
    scan.name()
        .filter(|name| !name.trim().is_empty())
        .map_or_else(|| scan.key.scan.to_string(), untrusted)
}

/// Lays out compact JSON as text, since parsing it would round large numbers.
pub fn indented(json: &str) -> String {
    const MAX_INDENT_LEVELS: usize = 8;
    let mut output = String::new();
    let (mut depth, mut is_in_string, mut is_escaped, mut previous) = (0_usize, false, false, ' ');
    for next in json.chars() {
        if !is_in_string {
            let (opened, closes) = (matches!(previous, '{' | '['), matches!(next, '}' | ']'));
            depth = (depth + usize::from(opened)).saturating_sub(closes.into());
            if opened != closes || previous == ',' {
                output.push('\n');
                output.push_str(&"  ".repeat(depth.min(MAX_INDENT_LEVELS)));
            }
            output.extend((previous == ':').then_some(' '));
        }
        is_in_string ^= next == '"' && !is_escaped;
        is_escaped = next == '\\' && !is_escaped;
        output.push(next);
        previous = next;
    }
    output
}

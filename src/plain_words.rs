//! serde's messages, without the names of Rust's types.

use std::fmt::Display;

/// `invalid type: string "a", expected u64` becomes `expected a whole number, 0 or more, not the string "a"`.
pub fn in_plain_words(error: impl Display) -> String {
    let message = error.to_string();
    let mismatch =
        ["invalid type: ", "invalid value: "].iter().find_map(|start| message.strip_prefix(start));
    let Some((found, rest)) = mismatch.and_then(|rest| rest.rsplit_once(", expected ")) else {
        return message.replacen("unknown variant ", "unknown value ", 1);
    };
    let expected = match rest.split(" at line ").next().unwrap_or(rest) {
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65535",
        "u32" => "a whole number from 0 to 4294967295",
        "u64" | "usize" => "a whole number, 0 or more",
        "i32" | "i64" => "a whole number",
        "f32" | "f64" => "a number",
        "a boolean" => "true or false",
        "a sequence" => "a list",
        "a borrowed string" | "path string" | "string or map" | "variant identifier" => "a string",
        other if other == "a map" || other.starts_with("struct ") => "an object",
        other if other.starts_with("enum ") => "a string",
        other => other,
    };
    let found = match found.split_once(' ') {
        Some(("string", text)) => format!("the string {text}"),
        _ if let Some(value) = found.split('`').nth(1) => value.to_owned(),
        _ => found
            .replace("sequence", "a list")
            .replace("map", "an object")
            .replace("unit value", "null"),
    };
    format!("expected {expected}, not {found}")
}

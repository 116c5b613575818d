//! Reading the settings: the defaults, then a TOML file, then the environment.

use std::path::Path;

use anyhow::{Context, anyhow, bail};
use serde_json::{Map, Value};

use super::Config;

const DEFAULT_FILE: &str = "config.toml";
const PREFIX: &str = "CORDON_";
/// Variables with our prefix that are not settings: the client's, and the file's name.
const NOT_SETTINGS: [&str; 4] = ["CORDON_URL", "CORDON_API_KEY", "CORDON_CA_FILE", "CORDON_CONFIG"];
/// Kubernetes sets these in every pod beside a service that is named `cordon`.
const SERVICE_LINK_MARKS: [&str; 3] = ["_SERVICE_HOST", "_SERVICE_PORT", "_PORT"];

impl Config {
    /// Without `file`, it reads `config.toml` if the current folder has one.
    pub fn load(file: Option<&Path>) -> anyhow::Result<Self> {
        let default_file: Option<&Path> =
            Some(Path::new(DEFAULT_FILE)).filter(|path| path.is_file());
        let mut settings: Map<String, Value> = match file.or(default_file) {
            Some(path) => read_file(path).with_context(|| path.display().to_string())?,
            None => Map::new(),
        };
        let defaults: Value = serde_json::to_value(Self::default())?;
        for (name, value) in std::env::vars_os() {
            let Some(name) = name.to_str().filter(|name| is_setting(name)) else { continue };
            let text: &str = value.to_str().with_context(|| format!("{name}: not valid UTF-8"))?;
            apply_variable(&mut settings, &defaults, name, text)?;
        }
        let config: Self =
            serde_path_to_error::deserialize(Value::Object(settings)).map_err(|error| {
                match error.path().to_string().as_str() {
                    // serde's message would quote the value.
                    "admin.token" => anyhow!("admin.token: must be a string"),
                    key => anyhow!("{key}: {}", error.inner()),
                }
            })?;
        config.validate()?;
        Ok(config)
    }
}

fn read_file(path: &Path) -> anyhow::Result<Map<String, Value>> {
    let bytes: Vec<u8> = std::fs::read(path)?;
    // This follows a byte-order mark, as Windows editors write for UTF-8 and UTF-16.
    let (mut text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        // Harmless in a comment; in a value, the check below catches it.
        text = String::from_utf8_lossy(&bytes);
    }
    let settings: Map<String, Value> = toml::from_str(&text).map_err(|error| {
        // The library's own display quotes the line, which may hold the admin token.
        let before: &str = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line: &str = before.rsplit('\n').next().unwrap_or_default();
        let key: String =
            line.split_once('=').map_or_else(String::new, |(key, _)| format!(" ({})", key.trim()));
        anyhow!("line {}{key}: {}", before.matches('\n').count() + 1, error.message())
    })?;
    if malformed && serde_json::to_string(&settings)?.contains(char::REPLACEMENT_CHARACTER) {
        bail!("a value is not valid UTF-8; save the file as UTF-8");
    }
    Ok(settings)
}

fn is_setting(name: &str) -> bool {
    let is_service_link =
        !name.contains("__") && SERVICE_LINK_MARKS.iter().any(|mark| name.contains(mark));
    name.starts_with(PREFIX) && !NOT_SETTINGS.contains(&name) && !is_service_link
}

fn apply_variable(
    settings: &mut Map<String, Value>,
    defaults: &Value,
    name: &str,
    text: &str,
) -> anyhow::Result<()> {
    let path: String = name.trim_start_matches(PREFIX).to_lowercase().replace("__", ".");
    let default = defaults.pointer(&format!("/{}", path.replace('.', "/")));
    let Some(default) = default.filter(|default| !default.is_object()) else {
        bail!("{name}: there is no setting {path}. Variables are named CORDON_<SECTION>__<KEY>");
    };
    let (table, key) = match path.split_once('.') {
        None => (settings, path.as_str()),
        Some((section, key)) => {
            let table =
                settings.entry(section).or_insert_with(|| Map::new().into()).as_object_mut();
            (table.with_context(|| format!("{section}: must be a section"))?, key)
        }
    };
    let value: Value = parse_like(default, text)
        .with_context(|| format!("{name}: {text:?} is not a valid value for {path}"))?;
    table.insert(key.to_owned(), value);
    Ok(())
}

/// A variable has no type of its own, so it takes that of the setting's default.
fn parse_like(default: &Value, text: &str) -> Option<Value> {
    match default {
        Value::Null if text.is_empty() => Some(Value::Null),
        Value::Bool(_) => text.trim().to_lowercase().parse::<bool>().ok().map(Value::Bool),
        Value::Number(_) => text.trim().replace('_', "").parse().ok().map(Value::Number),
        Value::Array(items) => {
            // Both `["a", "b"]` and `a,b`.
            let list: &str = text.trim();
            let list: &str =
                list.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(list);
            let entries = list.split(',').map(|item| item.trim().trim_matches(['"', '\'']));
            let like: &Value = items.first().unwrap_or(&Value::Null);
            entries.filter(|item| !item.is_empty()).map(|item| parse_like(like, item)).collect()
        }
        _ => Some(text.into()),
    }
}

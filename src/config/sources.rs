//! Reading the settings: the defaults, then a TOML file, then the environment.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, anyhow, bail};
use serde_json::{Map, Value};

use super::{BucketConfig, Config, file};

const DEFAULT_FILE: &str = "config.toml";
const PREFIX: &str = "CORDON_";
/// Variables with our prefix that are not settings: the client's, and the file's name.
const NOT_SETTINGS: [&str; 4] = ["CORDON_URL", "CORDON_API_KEY", "CORDON_CA_FILE", "CORDON_CONFIG"];
/// Kubernetes sets these in every pod beside a service that is named `cordon`.
const SERVICE_LINK_MARKS: [&str; 3] = ["_SERVICE_HOST", "_SERVICE_PORT", "_PORT"];
/// Settings whose value is one of a few words, in any letter case.
const CHOICES: [&str; 4] = ["log.format", "log.level", "scan.unreadable", "virus.test_signatures"];
/// The last words of the settings whose values are never shown.
const SECRETS: [&str; 6] =
    ["token", "proxy", "events_token", "access_key", "secret_key", "webhook_url"];

pub fn is_secret(path: &str) -> bool {
    let is_feeds =
        path.starts_with("feeds.") && matches!(path.split('.').nth(2), Some("url" | "headers"));
    is_feeds || path.rsplit('.').next().is_some_and(|key| SECRETS.contains(&key))
}

impl Config {
    /// The file that was named, or else `config.toml` if the current folder has one.
    pub fn file(named: Option<&Path>) -> Option<&Path> {
        // A link that leads nowhere counts, so that it gets an error and not the defaults.
        named.or(Some(Path::new(DEFAULT_FILE)).filter(|path| path.symlink_metadata().is_ok()))
    }

    pub fn load(named_file: Option<&Path>) -> anyhow::Result<Self> {
        let mut defaults = serde_json::to_value(Self::default())?;
        // `tag` has no default from which a variable could take its type.
        let bucket =
            serde_json::to_value(BucketConfig { tag: Some(true), ..BucketConfig::default() })?;
        let named_sections = [
            ("buckets", bucket),
            ("feeds", serde_json::to_value(super::feeds::FeedConfig::default())?),
            ("gateways", serde_json::to_value(super::GatewayConfig::default())?),
        ];
        let mut settings = Map::new();
        if let Some(path) = Self::file(named_file) {
            let read = file::read(path).and_then(|mut read| {
                for (kind, section) in &named_sections {
                    for name in
                        read.get(*kind).and_then(Value::as_object).into_iter().flat_map(Map::keys)
                    {
                        defaults[kind][name] = section.clone();
                    }
                }
                check_names(&mut read, &defaults, "").map(|()| read)
            });
            settings = read.with_context(|| path.display().to_string())?;
        }
        let mut variables: HashMap<String, String> = HashMap::new();
        for (name, value) in std::env::vars_os() {
            let Some(name) = name.to_str().filter(|name| is_setting(name)) else { continue };
            let text = value.to_str().with_context(|| format!("{name}: not valid UTF-8"))?;
            // A file of variables that was saved on Windows leaves a carriage return on each.
            let text = text.trim_end_matches(['\r', '\n']);
            let lower_case = name.to_lowercase();
            for (kind, section) in &named_sections {
                let Some((own_name, key)) = lower_case
                    .strip_prefix(&format!("cordon_{kind}__"))
                    .and_then(|rest| rest.split_once("__"))
                else {
                    continue;
                };
                defaults[kind][own_name] = section.clone();
                if let Some(header) = key.strip_prefix("headers__").filter(|_| *kind == "feeds") {
                    defaults[kind][own_name]["headers"][header] = "".into();
                }
            }
            variables.insert(apply_variable(&mut settings, &defaults, name, text)?, name.into());
        }
        let mut settings = Value::Object(settings);
        for path in CHOICES {
            if let Some(Value::String(word)) = settings.pointer_mut(&pointer(path)) {
                *word = word.trim().to_lowercase();
            }
        }
        let deserialized = serde_path_to_error::deserialize(settings);
        let config = deserialized.map_err(|error| match error.path().to_string().as_str() {
            // serde's message would quote the value.
            key if key.ends_with(".headers") => {
                anyhow!("{key}: must be a table of names and values")
            }
            key if is_secret(key) => anyhow!("{key}: must be a string"),
            key => anyhow!("{key}: {}", crate::plain_words::in_plain_words(error.inner())),
        });
        config.and_then(|config: Self| config.validate().map(|()| config)).map_err(|error| {
            let message = error.to_string();
            match message.split([':', '[']).next().and_then(|key| variables.get(key)) {
                Some(variable) => error.context(variable.clone()),
                None => error,
            }
        })
    }
}

/// Refuses unknown keys, and unsets an optional setting that is given as `""`.
fn check_names(
    table: &mut Map<String, Value>,
    defaults: &Value,
    prefix: &str,
) -> anyhow::Result<()> {
    for (key, value) in table.iter_mut() {
        let path = format!("{prefix}{key}");
        match (defaults.pointer(&pointer(&path)).filter(|_| !key.contains(['.', '/'])), value) {
            (None, _) => bail!("{path}: there is no such setting{}", misplaced(defaults, &path)),
            (Some(Value::Object(_)), Value::Object(section)) => {
                check_names(section, defaults, &format!("{path}."))?;
            }
            (Some(Value::Object(_)), _) => bail!("{path}: must be a section, written [{path}]"),
            (Some(Value::Null), value) if *value == "" => *value = Value::Null,
            _ => {}
        }
    }
    Ok(())
}

fn pointer(path: &str) -> String {
    format!("/{}", path.replace('.', "/"))
}

/// Every setting's name, such as `server.listen`.
fn paths(defaults: &Value) -> Vec<String> {
    let of = |(name, value): (&String, &Value)| match value.as_object() {
        Some(_) => paths(value).iter().map(|key| format!("{name}.{key}")).collect(),
        None => vec![name.clone()],
    };
    defaults.as_object().into_iter().flatten().flat_map(of).collect()
}

/// Where a key belongs, if it is only under the wrong heading; else what this section takes.
fn misplaced(defaults: &Value, path: &str) -> String {
    let last =
        |path: &str| path.rsplit('.').next().unwrap_or(path).to_lowercase().replace('-', "_");
    let mut namesakes = paths(defaults);
    namesakes.retain(|known| last(known) == last(path));
    if !namesakes.is_empty() {
        return format!(". Did you mean {}?", namesakes.join(" or "));
    }
    let section = path
        .rsplit_once('.')
        .and_then(|(name, _)| defaults.pointer(&pointer(name)))
        .unwrap_or(defaults);
    let keys = section.as_object().into_iter().flat_map(Map::keys).map(String::as_str);
    format!(". Here there can be: {}", keys.collect::<Vec<&str>>().join(", "))
}

fn variable_for(path: &str) -> String {
    format!("{PREFIX}{}", path.to_uppercase().replace('.', "__"))
}

fn is_setting(name: &str) -> bool {
    let is_service_link =
        !name.contains("__") && SERVICE_LINK_MARKS.iter().any(|mark| name.contains(mark));
    name.starts_with(PREFIX) && !NOT_SETTINGS.contains(&name) && !is_service_link
}

/// Returns the name of the setting.
fn apply_variable(
    settings: &mut Map<String, Value>,
    defaults: &Value,
    name: &str,
    text: &str,
) -> anyhow::Result<String> {
    let path = name.trim_start_matches(PREFIX).to_lowercase().replace("__", ".");
    let known = paths(defaults);
    let Some(default) = defaults.pointer(&pointer(&path)).filter(|_| known.contains(&path)) else {
        let letters = |name: &str| name.replace('_', "").to_uppercase();
        let mut names = known.iter().map(|path| variable_for(path));
        match names.find(|known| letters(known) == letters(name)) {
            Some(meant) => bail!("{name}: there is no such setting. Did you mean {meant}?"),
            None => bail!(
                "{name}: there is no setting {path}. Variables are named CORDON_<SECTION>__<KEY>"
            ),
        }
    };
    let (mut table, mut key) = (settings, path.as_str());
    while let Some((section, rest)) = key.split_once('.') {
        let inner = table.entry(section).or_insert_with(|| Map::new().into()).as_object_mut();
        (table, key) = (inner.with_context(|| format!("{section}: must be a section"))?, rest);
    }
    let value = parse_like(default, text)
        .with_context(|| format!("{name}: {text:?} is not a valid value for {path}"))?;
    table.insert(key.to_owned(), value);
    Ok(path)
}

/// A variable has no type of its own, so it takes that of the setting's default.
fn parse_like(default: &Value, text: &str) -> Option<Value> {
    match default {
        Value::Null if text.is_empty() => Some(Value::Null),
        Value::Bool(_) => text.trim().to_lowercase().parse::<bool>().ok().map(Value::Bool),
        Value::Number(_) => text.trim().replace('_', "").parse().ok().map(Value::Number),
        Value::Array(items) => {
            // Both `["a", "b"]` and `a,b`.
            let list = text.trim();
            let list =
                list.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(list);
            let entries = list.split(',').map(|item| item.trim().trim_matches(['"', '\'']));
            let like = items.first().unwrap_or(&Value::Null);
            entries.filter(|item| !item.is_empty()).map(|item| parse_like(like, item)).collect()
        }
        _ => Some(text.into()),
    }
}

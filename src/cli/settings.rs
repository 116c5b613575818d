//! `cordon config`: the settings in effect, once the file and the environment are applied.

use serde_json::Value;

use super::output::{say, say_json};
use crate::config::{Config, is_secret};

pub const EXAMPLE: &str = include_str!("../../config.toml");
/// Not a valid token, so that this output cannot become a configuration with a known one.
const HIDDEN: &str = "(not shown)";

pub fn show(config: &Config, as_json: bool) -> anyhow::Result<()> {
    let mut settings = serde_json::to_value(config)?;
    hide_secrets(&mut settings, "");
    if as_json {
        return say_json(&settings);
    }
    spell_out_unset(&mut settings);
    say(toml::to_string(&toml::Table::try_from(settings)?)?.trim_end())
}

fn hide_secrets(table: &mut Value, prefix: &str) {
    for (key, value) in table.as_object_mut().into_iter().flatten() {
        if is_secret(&format!("{prefix}{key}")) && value.is_string() {
            *value = HIDDEN.into();
        }
        hide_secrets(value, &format!("{prefix}{key}."));
    }
}

/// TOML has no null, so an empty string stands for it.
fn spell_out_unset(value: &mut Value) {
    match value {
        Value::Null => *value = "".into(),
        Value::Object(table) => table.values_mut().for_each(spell_out_unset),
        _ => {}
    }
}

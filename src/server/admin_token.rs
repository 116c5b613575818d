//! The operator's token: from the settings, or kept in `data_dir`.

use std::io::ErrorKind;

use anyhow::Context;
use cordon_actors::random_bytes;
use cordon_domain::Secret;
use cordon_store::{ADMIN_TOKEN_FILE, write_private};

use crate::config::Config;

const SHORTEST_SAFE_TOKEN: usize = 16;

pub fn read_admin_token(config: &Config) -> anyhow::Result<Option<Secret>> {
    if let Some(token) = &config.admin.token {
        return Ok(Some(token.clone()));
    }
    let path = config.data_dir.join(ADMIN_TOKEN_FILE);
    match std::fs::read_to_string(&path) {
        // An empty token would let anyone in.
        Ok(text) => {
            Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty()).map(Secret::new))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("could not read {}", path.display())),
    }
}

pub(super) fn read_or_create(config: &Config) -> anyhow::Result<Secret> {
    if let Some(token) = read_admin_token(config)? {
        if token.expose().len() < SHORTEST_SAFE_TOKEN {
            tracing::warn!(
                "admin.token is short enough to guess; use {SHORTEST_SAFE_TOKEN} random characters or more"
            );
        }
        return Ok(token);
    }
    let (token, path) = (Secret::token(random_bytes()), config.data_dir.join(ADMIN_TOKEN_FILE));
    write_private(&path, format!("{}\n", token.expose()).as_bytes())
        .with_context(|| format!("could not write {}", path.display()))?;
    Ok(token)
}

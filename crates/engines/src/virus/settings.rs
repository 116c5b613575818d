//! The `[virus]` section.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::connection::Address;

/// ClamAV's mirror blocks addresses that ask more often than this.
pub(super) const PUBLIC_MIRROR_MIN_INTERVAL_SECS: u64 = 3600;
const YEAR_SECS: u64 = 365 * 86_400;
/// Leaves room for a folder and a name within the 107 bytes of a socket's path.
const MAX_TEMP_DIR_BYTES: usize = 70;

/// When to use the built-in test signatures, which find no real malware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TestSignatures {
    #[default]
    Never,
    /// While the official signatures cannot be had.
    Fallback,
    /// In place of the official signatures, which are then not downloaded.
    Always,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct VirusSettings {
    /// Empty: Cordon runs its own clamd. Else `unix:PATH` or `tcp:HOST:PORT` entries, as one pool.
    pub clamd: Vec<String>,
    /// YARA rules, and the signatures for Cordon's own clamd. Unset: `signatures` in `data_dir`.
    pub database_dir: Option<PathBuf>,
    /// Whether to run freshclam. With `false`, whatever `database_dir` holds is used.
    #[default(true)]
    pub update: bool,
    /// The time between freshclam's runs.
    #[default(7200)]
    pub update_interval_secs: u64,
    /// The URL of a private mirror. Unset: ClamAV's public one.
    pub mirror: Option<String>,
    #[default(TestSignatures::Never)]
    pub test_signatures: TestSignatures,
    /// Where Cordon's own clamd and freshclam work. Debian's AppArmor profiles allow only `/tmp`.
    #[default("/tmp")]
    pub temp_dir: PathBuf,
    /// How long an external clamd's results stay cached, since its custom signatures can change
    /// unseen.
    #[default(3600)]
    pub external_cache_secs: u64,
    /// A clamd that answers neither a health check nor a scan for this long counts as hung.
    #[default(20)]
    pub hang_timeout_secs: u64,
    /// Whether Cordon's own clamd decodes each picture, for the signatures that match how one looks.
    #[default(true)]
    pub fuzzy_hash: bool,
    /// For how long a file's hashes are matched against new signatures. 0 turns that off.
    #[default(30)]
    pub lookback_days: u64,
}

impl VirusSettings {
    pub fn validate(&self) -> Result<(), String> {
        self.addresses()?;
        if let Some(mirror) = &self.mirror {
            let host = mirror.strip_prefix("https://").or(mirror.strip_prefix("http://"));
            if host.is_none_or(str::is_empty) || !mirror.bytes().all(|byte| byte.is_ascii_graphic())
            {
                return Err("virus.mirror: must be an http:// or https:// URL".into());
            }
        }
        let least_interval =
            if self.uses_public_mirror() { PUBLIC_MIRROR_MIN_INTERVAL_SECS } else { 1 };
        for (key, value, least) in [
            ("update_interval_secs", self.update_interval_secs, least_interval),
            ("external_cache_secs", self.external_cache_secs, 0),
            ("hang_timeout_secs", self.hang_timeout_secs, 1),
        ] {
            if !(least..=YEAR_SECS).contains(&value) {
                return Err(format!(
                    "virus.{key}: must be from {least} to {YEAR_SECS}, not {value}"
                ));
            }
        }
        if self.lookback_days > 36_500 {
            return Err(format!(
                "virus.lookback_days: must be from 0 to 36500, not {}",
                self.lookback_days
            ));
        }
        if self.database_dir.as_ref().is_some_and(|dir| dir.as_os_str().is_empty()) {
            return Err("virus.database_dir: must not be empty".into());
        }
        // The path is written into clamd.conf, which has no escapes.
        let fits =
            |text: &str| text.len() <= MAX_TEMP_DIR_BYTES && !text.contains(char::is_control);
        if !self.temp_dir.is_absolute() || !self.temp_dir.to_str().is_some_and(fits) {
            return Err(format!(
                "virus.temp_dir: must be an absolute path of at most {MAX_TEMP_DIR_BYTES} bytes, in plain text"
            ));
        }
        Ok(())
    }

    /// Where the signatures are kept.
    pub fn database_dir(&self, data_dir: &Path) -> PathBuf {
        self.database_dir.clone().unwrap_or_else(|| data_dir.join("signatures"))
    }

    pub(super) fn addresses(&self) -> Result<Vec<Address>, String> {
        let parse = |entry: &String| {
            Address::parse(entry).ok_or_else(|| {
                format!("virus.clamd: {entry:?} is neither unix:PATH (107 bytes at most) nor tcp:HOST:PORT")
            })
        };
        self.clamd.iter().map(parse).collect()
    }

    pub(super) fn uses_public_mirror(&self) -> bool {
        self.mirror.as_deref().is_none_or(|url| {
            let host = url.split(['/', ':']).nth(3).unwrap_or_default();
            host.to_ascii_lowercase().ends_with(".clamav.net")
        })
    }

    pub(super) fn runs_freshclam(&self) -> bool {
        self.update && self.test_signatures != TestSignatures::Always
    }

    pub(super) fn hang_timeout(&self) -> Duration {
        Duration::from_secs(self.hang_timeout_secs)
    }
}

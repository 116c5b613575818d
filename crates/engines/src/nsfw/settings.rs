//! The `[nsfw]` section.

use std::path::{Path, PathBuf};

use cordon_domain::Thresholds;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct NsfwSettings {
    /// Holds the model's file. Unset: `models` in `data_dir`.
    pub model_dir: Option<PathBuf>,
    /// A TOML file that describes another ONNX classifier. Unset: the built-in one.
    pub manifest: Option<PathBuf>,
    /// Whether to download the model if `model_dir` lacks it.
    #[default(true)]
    pub download: bool,
    /// Where to download it from, in place of the manifest's URL. The checksum still applies.
    pub model_url: Option<String>,
    /// The score from which a picture is `explicit_nudity`.
    #[default(0.85)]
    pub explicit_threshold: f64,
    /// The score from which a picture is `suggestive`, up to `explicit_threshold`.
    #[default(0.5)]
    pub suggestive_threshold: f64,
    /// The score from which a picture is `graphic_violence`.
    #[default(0.5)]
    pub violence_threshold: f64,
    /// Whether to run the model on Cordon's own kernels, where the processor allows. Else tract's.
    #[default(true)]
    pub fast_kernels: bool,
}

impl NsfwSettings {
    pub fn validate(&self) -> Result<(), String> {
        for (key, value) in [
            ("explicit_threshold", self.explicit_threshold),
            ("suggestive_threshold", self.suggestive_threshold),
            ("violence_threshold", self.violence_threshold),
        ] {
            if !(value > 0.0 && value <= 1.0) {
                return Err(format!("nsfw.{key}: must be above 0 and at most 1, not {value}"));
            }
        }
        for (key, path) in [("model_dir", &self.model_dir), ("manifest", &self.manifest)] {
            if path.as_ref().is_some_and(|path| path.as_os_str().is_empty()) {
                return Err(format!("nsfw.{key}: must not be empty"));
            }
        }
        if self.model_url.as_deref().is_some_and(|url| super::download::host_of(url).is_none()) {
            return Err("nsfw.model_url: must be an http:// or https:// URL".into());
        }
        Ok(())
    }

    /// Where the model is kept.
    pub fn model_dir(&self, data_dir: &Path) -> PathBuf {
        self.model_dir.clone().unwrap_or_else(|| data_dir.join("models"))
    }

    pub fn thresholds(&self) -> Thresholds {
        Thresholds {
            explicit: self.explicit_threshold as f32,
            suggestive: self.suggestive_threshold as f32,
            violence: self.violence_threshold as f32,
        }
    }
}

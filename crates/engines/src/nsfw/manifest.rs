//! The description of an ONNX classifier: how to feed it, and what its scores mean.

use std::collections::BTreeMap;
use std::path::Path;

use cordon_domain::Category;
use cordon_media::{PictureShape, Resize};
use serde::Deserialize;

const BUILT_IN: &str = include_str!("../../manifests/image-safety-classifier-s.toml");
const MAX_SIDE: u32 = 2048;
/// Names and scores are stored with every scan.
const MAX_NAME_BYTES: usize = 48;
const MAX_UNSAFE_LABELS: usize = 16;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Manifest {
    pub name: String,
    /// Within `nsfw.model_dir`.
    pub file: String,
    pub sha256: String,
    pub url: Option<String>,
    pub input: InputSpec,
    pub output: OutputSpec,
    /// The categories that each unsafe label can give. Other labels are safe.
    pub categories: BTreeMap<String, Vec<Category>>,
}

/// A value of 0 to 255 is fed as `(value / divisor - mean) / std`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct InputSpec {
    pub width: u32,
    pub height: u32,
    pub stretch_to: Option<[u32; 2]>,
    pub short_side: Option<u32>,
    #[serde(default)]
    pub layout: Layout,
    #[serde(default)]
    pub channels: Channels,
    #[serde(default = "one")]
    pub divisor: f32,
    #[serde(default)]
    pub mean: [f32; 3],
    #[serde(default = "ones")]
    pub std: [f32; 3],
}

fn one() -> f32 {
    1.0
}

fn ones() -> [f32; 3] {
    [1.0; 3]
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct OutputSpec {
    pub labels: Vec<String>,
    #[serde(default)]
    pub activation: Activation,
    /// Which of the model's outputs holds the scores.
    #[serde(default)]
    pub index: usize,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Layout {
    #[default]
    Nchw,
    Nhwc,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Channels {
    #[default]
    Rgb,
    Bgr,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Activation {
    #[default]
    None,
    Softmax,
    Sigmoid,
}

impl Manifest {
    /// The built-in manifest, unless a path is given.
    pub fn load(path: Option<&Path>) -> Result<Self, String> {
        let Some(path) = path else { return Self::parse(BUILT_IN) };
        let text = std::fs::read_to_string(path).map_err(|error| error.to_string());
        text.and_then(|text| Self::parse(&text))
            .map_err(|problem| format!("nsfw.manifest: {}: {problem}", path.display()))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let mut manifest: Self = toml::from_str(text).map_err(|error| error.to_string())?;
        manifest.sha256.make_ascii_lowercase();
        manifest.check_source()?;
        manifest.input.check()?;
        manifest.check_labels()?;
        Ok(manifest)
    }

    fn check_source(&self) -> Result<(), String> {
        require(is_name(&self.name), format!("name must have 1 to {MAX_NAME_BYTES} bytes"))?;
        let is_bare = Path::new(&self.file).file_name().is_some_and(|name| *name == *self.file);
        require(is_bare, "file must be a name without a folder; nsfw.model_dir gives the folder")?;
        let is_digest =
            self.sha256.len() == 64 && self.sha256.bytes().all(|byte| byte.is_ascii_hexdigit());
        require(is_digest, "sha256 must be the 64 digits that sha256sum prints for the model")?;
        let is_url = |url: &str| super::download::host_of(url).is_some();
        require(self.url.as_deref().is_none_or(is_url), "url must be an http:// or https:// URL")
    }

    fn check_labels(&self) -> Result<(), String> {
        let labels = &self.output.labels;
        let count = self.categories.len();
        require(
            (1..=MAX_UNSAFE_LABELS).contains(&count),
            format!("categories must map 1 to {MAX_UNSAFE_LABELS} labels"),
        )?;
        for (label, categories) in &self.categories {
            let is_listed_once = labels.iter().filter(|listed| *listed == label).count() == 1;
            require(
                is_listed_once,
                format!("categories: {label:?} must appear once in output.labels"),
            )?;
            require(
                is_name(label),
                format!("categories: {label:?} must have 1 to {MAX_NAME_BYTES} bytes"),
            )?;
            require(!categories.is_empty(), format!("categories: {label:?} has no category"))?;
        }
        Ok(())
    }

    pub fn version(&self) -> String {
        format!("{}@{:.8}", self.name, self.sha256)
    }
}

impl InputSpec {
    fn check(&self) -> Result<(), String> {
        let Self { width, height, .. } = *self;
        let fits = |side: u32, least: u32| (least..=MAX_SIDE).contains(&side);
        require(
            fits(width, 1) && fits(height, 1),
            format!("input.width and input.height must be 1 to {MAX_SIDE}"),
        )?;
        require(
            self.stretch_to.is_none() || self.short_side.is_none(),
            "input.stretch_to and input.short_side exclude each other",
        )?;
        let too_small =
            |key| format!("input.{key} must be at least the input's size, and at most {MAX_SIDE}");
        require(
            self.stretch_to.is_none_or(|[x, y]| fits(x, width) && fits(y, height)),
            too_small("stretch_to"),
        )?;
        require(
            self.short_side.is_none_or(|side| fits(side, width.max(height))),
            too_small("short_side"),
        )?;
        require(self.mean.iter().all(|mean| mean.is_finite()), "input.mean must be finite")?;
        let divides = |value: &f32| value.is_normal() && *value > 0.0;
        require(
            divides(&self.divisor) && self.std.iter().all(divides),
            "input.divisor and input.std must be above 0",
        )
    }

    pub fn shape(&self) -> PictureShape {
        let resize = match (self.stretch_to, self.short_side) {
            (Some([width, height]), _) => Resize::StretchThenCentreCrop { width, height },
            (None, Some(short_side)) => Resize::ShortSideThenCentreCrop { short_side },
            (None, None) => Resize::Stretch,
        };
        PictureShape { width: self.width, height: self.height, resize }
    }
}

fn is_name(text: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&text.len())
}

fn require(holds: bool, problem: impl Into<String>) -> Result<(), String> {
    if holds { Ok(()) } else { Err(problem.into()) }
}

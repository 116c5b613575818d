//! What an account accepts. A policy is stored as it serialises, which is its public form.

use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::types::{matches_type, nearest_pattern};
use crate::{Rules, SanitizeStep, Thresholds, UnreadablePolicy, known_types, with_broader_types};

/// The policy of submissions that name none.
pub const DEFAULT_POLICY: &str = "default";
pub const DEFAULT_TILE_THRESHOLD: f64 = 0.85;
const MAX_ALLOWED_TYPES: usize = 100;
const MAX_TYPE_BYTES: usize = 100;

/// Something that a file can break.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[derive(strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Rule {
    AllowTypes,
    MaxBytes,
    Executable,
    Macro,
    Script,
    EmbeddedFile,
    Polyglot,
    ExtensionMismatch,
    BlockList,
    RemoteContent,
    RunnableName,
    Formula,
    Location,
}

/// The rules that `deny` can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[derive(strum::VariantArray)]
pub enum Denial {
    Executable,
    Macro,
    Script,
    EmbeddedFile,
    Polyglot,
    ExtensionMismatch,
    RemoteContent,
    RunnableName,
    Formula,
    Location,
}

impl Denial {
    pub fn rule(self) -> Rule {
        match self {
            Self::Executable => Rule::Executable,
            Self::Macro => Rule::Macro,
            Self::Script => Rule::Script,
            Self::EmbeddedFile => Rule::EmbeddedFile,
            Self::Polyglot => Rule::Polyglot,
            Self::ExtensionMismatch => Rule::ExtensionMismatch,
            Self::RemoteContent => Rule::RemoteContent,
            Self::RunnableName => Rule::RunnableName,
            Self::Formula => Rule::Formula,
            Self::Location => Rule::Location,
        }
    }
}

/// An account's rules for uploads. A field that is left out sets no rule, or keeps the server's.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// The one in the address. A request may leave it out.
    pub name: String,
    /// Detected types, or patterns such as `image/*`, which never admits SVG.
    pub allow_types: Option<Vec<String>>,
    pub max_bytes: Option<u64>,
    pub deny: Option<Vec<Denial>>,
    #[serde(deserialize_with = "by_name")]
    pub nsfw: Option<NsfwPolicy>,
    pub unreadable: Option<UnreadablePolicy>,
    /// How long to keep a file after its scan.
    pub hold_secs: Option<u64>,
    /// The steps that make the copy which is published in place of the file.
    pub sanitize: Option<Vec<SanitizeStep>>,
}

/// A threshold that is absent is the server's, and one of `null` turns its category off.
#[serde_with::skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NsfwPolicy {
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<f64>, minimum = 0, maximum = 1)]
    pub explicit_threshold: Option<Option<f64>>,
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<f64>, minimum = 0, maximum = 1)]
    pub suggestive_threshold: Option<Option<f64>>,
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<f64>, minimum = 0, maximum = 1)]
    pub violence_threshold: Option<Option<f64>>,
    /// Whether parts of a large picture are judged too.
    pub tiles: Option<bool>,
    /// The score from which a part counts for its picture.
    #[schema(minimum = 0, maximum = 1)]
    pub tile_threshold: Option<f64>,
}

/// Tells a `null` from a field that was left out.
pub fn present<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Option<f64>>, D::Error> {
    Option::deserialize(value).map(Some)
}

/// serde would also fill a struct from an array, by position.
fn by_name<'de, D: Deserializer<'de>>(value: D) -> Result<Option<NsfwPolicy>, D::Error> {
    struct Fields(NsfwPolicy);

    impl<'de> Visitor<'de> for Fields {
        type Value = Self;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_unit<E>(self) -> Result<Self, E> {
            Ok(self)
        }

        fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self, A::Error> {
            NsfwPolicy::deserialize(MapAccessDeserializer::new(map)).map(Self)
        }
    }

    Ok(Some(value.deserialize_any(Fields(NsfwPolicy::default()))?.0))
}

impl Policy {
    pub fn is_name(name: &str) -> bool {
        let is_plain = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-');
        (1..=64).contains(&name.len()) && name.bytes().all(is_plain)
    }

    /// The error begins with the field's name.
    pub fn validate(&self, max_hold_secs: u64) -> Result<(), String> {
        if !Self::is_name(&self.name) {
            return Err("name must be 1 to 64 of a-z, 0-9, _ and -".into());
        }
        let types = self.allow_types.as_deref().unwrap_or_default();
        if types.len() > MAX_ALLOWED_TYPES {
            return Err(format!("allow_types must have at most {MAX_ALLOWED_TYPES} entries"));
        }
        let is_useless =
            |pattern: &&String| !known_types().any(|known| matches_type(pattern, known.media_type));
        if let Some(bad) = types.iter().find(is_useless) {
            let bad = &bad[..bad.floor_char_boundary(MAX_TYPE_BYTES)];
            return Err(format!(
                "allow_types: {bad} matches no type that Cordon detects. Did you mean {}? GET /v1/types lists them all",
                nearest_pattern(bad)
            ));
        }
        let steps = self.sanitize.as_deref().unwrap_or_default();
        if steps.contains(&SanitizeStep::Reencode)
            && !["image/jpeg", "image/png"].iter().any(|copy| self.admits_type(copy))
        {
            return Err(
                "sanitize: reencode makes JPEG and PNG files, which allow_types must admit".into(),
            );
        }
        if let Some(step) = first_repeat(steps) {
            return Err(format!("sanitize: {} is listed twice", step.into_str()));
        }
        if let Some(denial) = first_repeat(self.deny.as_deref().unwrap_or_default()) {
            return Err(format!("deny: {} is listed twice", denial.rule().into_str()));
        }
        let nsfw = self.nsfw.unwrap_or_default();
        for (field, score) in [
            ("explicit_threshold", nsfw.explicit_threshold.flatten()),
            ("suggestive_threshold", nsfw.suggestive_threshold.flatten()),
            ("violence_threshold", nsfw.violence_threshold.flatten()),
            ("tile_threshold", nsfw.tile_threshold),
        ] {
            if let Some(score) = score.filter(|score| !(0.0..=1.0).contains(score)) {
                return Err(format!("nsfw.{field} must be from 0 to 1, not {score}"));
            }
        }
        check_hold(self.hold_secs, max_hold_secs)
    }

    pub fn admits_type(&self, media_type: &str) -> bool {
        let admits = |pattern: &String| {
            with_broader_types(media_type).any(|name| matches_type(pattern, name))
        };
        self.allow_types.as_ref().is_none_or(|types| types.iter().any(admits))
    }

    pub fn denies(&self, rule: Rule) -> bool {
        self.deny.iter().flatten().any(|denial| denial.rule() == rule)
    }

    /// Whether any of its rules takes a walk through the whole file.
    pub fn looks_inside(&self) -> bool {
        self.deny.iter().flatten().any(|denial| *denial != Denial::ExtensionMismatch)
    }

    /// `None` if tiles are not judged.
    pub fn tile_threshold(&self) -> Option<f32> {
        let nsfw = self.nsfw.filter(|nsfw| nsfw.tiles == Some(true))?;
        Some(nsfw.tile_threshold.unwrap_or(DEFAULT_TILE_THRESHOLD) as f32)
    }

    /// The server's rules, with this policy's in their place.
    pub fn over(&self, server: Rules) -> Rules {
        let nsfw = self.nsfw.unwrap_or_default();
        let or = |own: Option<Option<f64>>, server: f32| {
            own.map_or(server, |own| own.map_or(Thresholds::NEVER, |score| score as f32))
        };
        let thresholds = Thresholds {
            explicit: or(nsfw.explicit_threshold, server.thresholds.explicit),
            suggestive: or(nsfw.suggestive_threshold, server.thresholds.suggestive),
            violence: or(nsfw.violence_threshold, server.thresholds.violence),
        };
        Rules { unreadable: self.unreadable.unwrap_or(server.unreadable), thresholds, ..server }
    }
}

pub fn check_hold(hold_secs: Option<u64>, most: u64) -> Result<(), String> {
    match hold_secs.filter(|secs| *secs > most) {
        Some(secs) => Err(format!("hold_secs must be from 0 to {most}, not {secs}")),
        None => Ok(()),
    }
}

fn first_repeat<T: PartialEq>(items: &[T]) -> Option<&T> {
    items.iter().enumerate().find_map(|(at, item)| items[..at].contains(item).then_some(item))
}

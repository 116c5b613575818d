//! The engines that a scan may pass through. The server decides which there are.

use serde::Serialize;
use smart_default::SmartDefault;
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};

/// An engine, by the name that reports, metrics and actor ids give it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, derive_more::Display,
)]
pub struct EngineKind(pub &'static str);

impl EngineKind {
    pub const VIRUS: Self = Self("virus");
    pub const NSFW: Self = Self("nsfw");
    /// Those that a client chooses between, with `scan_types`.
    pub const OPTIONAL: [Self; 2] = [Self::VIRUS, Self::NSFW];

    /// Its name in a sentence.
    pub fn label(self) -> &'static str {
        if self == Self::NSFW { "NSFW" } else { self.0 }
    }
}

impl utoipa::ToSchema for EngineKind {}

impl utoipa::PartialSchema for EngineKind {
    fn schema() -> RefOr<Schema> {
        let names = Self::OPTIONAL.map(|engine| engine.0);
        ObjectBuilder::new().schema_type(Type::String).enum_values(Some(names)).into()
    }
}

/// Which of the optional engines a client asked for. Its JSON is part of idempotency digests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct ScanTypes {
    pub virus: bool,
    pub nsfw: bool,
}

impl ScanTypes {
    pub const BOTH: Self = Self { virus: true, nsfw: true };

    /// `None` for an unknown name or an empty list.
    pub fn from_names<'a>(names: impl IntoIterator<Item = &'a str>) -> Option<Self> {
        let names: Vec<&str> = names.into_iter().collect();
        let is_known = |name: &&str| EngineKind::OPTIONAL.iter().any(|engine| engine.0 == *name);
        (!names.is_empty() && names.iter().all(is_known)).then(|| Self {
            virus: names.contains(&EngineKind::VIRUS.0),
            nsfw: names.contains(&EngineKind::NSFW.0),
        })
    }

    /// An engine that is not optional reads every file.
    pub fn includes(self, engine: EngineKind) -> bool {
        match engine {
            EngineKind::VIRUS => self.virus,
            EngineKind::NSFW => self.nsfw,
            _ => true,
        }
    }
}

/// One value for each of some engines, in the server's order.
#[derive(Clone, Debug, PartialEq, Eq, SmartDefault)]
pub struct PerEngine<T>(Vec<(EngineKind, T)>);

impl<T> PerEngine<T> {
    pub fn get(&self, engine: EngineKind) -> Option<&T> {
        self.iter().find_map(|(kind, value)| (kind == engine).then_some(value))
    }

    pub fn get_mut(&mut self, engine: EngineKind) -> Option<&mut T> {
        self.0.iter_mut().find_map(|(kind, value)| (*kind == engine).then_some(value))
    }

    pub fn iter(&self) -> impl Iterator<Item = (EngineKind, &T)> {
        self.0.iter().map(|(engine, value)| (*engine, value))
    }

    pub fn kinds(&self) -> impl Iterator<Item = EngineKind> {
        self.0.iter().map(|(engine, _)| *engine)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|(_, value)| value)
    }

    pub fn map<U>(&self, mut convert: impl FnMut(EngineKind, &T) -> U) -> PerEngine<U> {
        self.iter().map(|(engine, value)| (engine, convert(engine, value))).collect()
    }
}

impl<T> FromIterator<(EngineKind, T)> for PerEngine<T> {
    fn from_iter<I: IntoIterator<Item = (EngineKind, T)>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}

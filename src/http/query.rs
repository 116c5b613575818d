//! Query strings, with errors that name the parameter.

use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::time::Duration;

use actix_web::HttpRequest;
use cordon_domain::Timestamp;

use super::error::ApiError;

const MAX_WAIT_SECS: usize = 60;
const DEFAULT_PAGE: usize = 50;
const MAX_PAGE: usize = 1000;

pub struct Query<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl<'a> Query<'a> {
    pub fn of(request: &'a HttpRequest) -> Self {
        Self(url::form_urlencoded::parse(request.query_string().as_bytes()).collect())
    }

    pub fn from_pairs(pairs: impl Iterator<Item = (String, String)>) -> Self {
        Self(pairs.map(|(name, value)| (name.into(), value.into())).collect())
    }

    /// For lists, where a misspelt filter would otherwise return everything.
    pub fn only(self, known: &[&str]) -> Result<Self, ApiError> {
        match self.0.iter().find(|(name, _)| !known.contains(&name.as_ref())) {
            Some((name, _)) => Err(ApiError::invalid(format!(
                "Unknown parameter {name:?}; the parameters are {}",
                known.join(", ")
            ))),
            None => Ok(self),
        }
    }

    /// `expected` completes the sentence "NAME must be ...".
    pub fn parsed<T>(
        &self,
        name: &str,
        expected: impl FnOnce() -> String,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, ApiError> {
        let mut values = self.0.iter().filter(|(key, _)| key == name).map(|(_, value)| value);
        let Some(text) = values.next() else { return Ok(None) };
        if values.next().is_some() {
            return Err(ApiError::invalid(format!("{name} must be given only once")));
        }
        parse(text)
            .map(Some)
            .ok_or_else(|| ApiError::invalid(format!("{name} must be {}", expected())))
    }

    pub fn text(&self, name: &str) -> Result<Option<String>, ApiError> {
        self.parsed(name, String::new, |text| Some(text.to_owned()))
    }

    pub fn number(
        &self,
        name: &str,
        range: RangeInclusive<usize>,
    ) -> Result<Option<usize>, ApiError> {
        let expected = || format!("a whole number from {} to {}", range.start(), range.end());
        self.parsed(name, expected, |text| {
            text.parse().ok().filter(|number| range.contains(number))
        })
    }

    pub fn one_of<T: Copy + ToString>(
        &self,
        name: &str,
        choices: &[T],
    ) -> Result<Option<T>, ApiError> {
        let names = || choices.iter().map(T::to_string);
        let expected = || format!("one of {}", names().collect::<Vec<String>>().join(", "));
        self.parsed(name, expected, |text| {
            choices.get(names().position(|name| name == text)?).copied()
        })
    }

    pub fn time(&self, name: &str) -> Result<Option<Timestamp>, ApiError> {
        let parse = |text: &str| {
            let time = match text.len() {
                10 => format!("{text}T00:00Z"),
                // An offset's plus sign, sent as it is, reads as a space.
                _ => text.replace(' ', "+"),
            };
            Some(Timestamp(
                time.parse::<jiff::Timestamp>().ok()?.as_millisecond().max(0).cast_unsigned(),
            ))
        };
        self.parsed(name, || "a time such as 2026-12-25T04:40:12Z, or a date".into(), parse)
    }

    /// The length of a list's page.
    pub fn limit(&self) -> Result<usize, ApiError> {
        Ok(self.number("limit", 1..=MAX_PAGE)?.unwrap_or(DEFAULT_PAGE))
    }

    pub fn wait(&self) -> Result<Option<Duration>, ApiError> {
        Ok(self.number("wait", 0..=MAX_WAIT_SECS)?.map(|secs| Duration::from_secs(secs as u64)))
    }
}

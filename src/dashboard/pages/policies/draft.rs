//! A policy as its form holds it: as text, so that a mistake can be shown as it was typed.

use std::collections::BTreeMap;
use std::str::FromStr;

use cordon_domain::{Denial, Hash, NsfwPolicy, Policy, SanitizeStep, UnreadablePolicy};
use maud::{Markup, html};
use strum::VariantArray;

use crate::dashboard::access::Fields;

const OFF: &str = "off";
pub(super) const MEGABYTE: f64 = 1e6;
const HOUR_SECS: f64 = 3600.0;
const DAY_SECS: f64 = 24.0 * HOUR_SECS;
const TEXTS: [&str; 12] = [
    "name",
    "allow_types",
    "no_types",
    "max_megabytes",
    "explicit_threshold",
    "suggestive_threshold",
    "violence_threshold",
    "tiles",
    "tile_threshold",
    "unreadable",
    "hold",
    "hold_unit",
];

/// By the fields' names. A ticked box is any text.
pub(super) struct Draft(BTreeMap<&'static str, String>);

impl Draft {
    pub(super) fn of(policy: &Policy) -> Self {
        let nsfw = policy.nsfw.unwrap_or_default();
        let score = |threshold: Option<Option<f64>>| {
            threshold.map(|threshold| threshold.map_or(OFF.into(), |score| score.to_string()))
        };
        let unreadable = policy
            .unreadable
            .map(|unreadable| if unreadable == UnreadablePolicy::Allow { "allow" } else { "fail" });
        let hold_secs = policy.hold_secs.map(|secs| secs as f64);
        let is_in_days = hold_secs.is_none_or(|secs| secs % DAY_SECS == 0.0);
        let texts = [
            Some(policy.name.clone()),
            policy.allow_types.as_ref().map(|types| types.join("\n")),
            policy.allow_types.as_ref().filter(|types| types.is_empty()).map(|_| "on".into()),
            policy.max_bytes.map(|bytes| (bytes as f64 / MEGABYTE).to_string()),
            score(nsfw.explicit_threshold),
            score(nsfw.suggestive_threshold),
            score(nsfw.violence_threshold),
            nsfw.tiles.filter(|is_on| *is_on).map(|_| "on".into()),
            nsfw.tile_threshold.map(|score| score.to_string()),
            unreadable.map(String::from),
            hold_secs
                .map(|secs| (secs / if is_in_days { DAY_SECS } else { HOUR_SECS }).to_string()),
            Some(if is_in_days { "days" } else { "hours" }.into()),
        ];
        let denied = policy.deny.iter().flatten().map(|denial| denial.rule().into_str());
        let steps = policy.sanitize.iter().flatten().map(|step| step.into_str());
        let ticked = denied.chain(steps).map(|name| (name, "on".into()));
        Self(TEXTS.into_iter().zip(texts.map(Option::unwrap_or_default)).chain(ticked).collect())
    }

    pub(super) fn posted(form: &Fields) -> Self {
        let denials = Denial::VARIANTS.iter().map(|denial| denial.rule().into_str());
        let steps = SanitizeStep::VARIANTS.iter().map(|step| step.into_str());
        let names = TEXTS.into_iter().chain(denials).chain(steps);
        Self(names.map(|name| (name, form.field(name).trim().to_owned())).collect())
    }

    /// Stands for the stored policy, so that a page can tell whether it is out of date.
    pub(super) fn version(stored: Option<&Policy>) -> String {
        Hash::of(serde_json::json!(stored).to_string().as_bytes()).to_string()
    }

    pub(super) fn name(&self) -> &str {
        self.text("name")
    }

    fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    fn number<T: FromStr>(&self, name: &str, expected: &str) -> Result<Option<T>, String> {
        let text = Some(self.text(name)).filter(|text| !text.is_empty());
        text.map(|text| text.parse().map_err(|_| format!("{name} must be {expected}"))).transpose()
    }

    /// A number of large units, such as 1.5 or 1,5, in small ones.
    fn amount(&self, name: &str, unit: f64, expected: &str) -> Result<Option<u64>, String> {
        let text = self.text(name);
        // In 1,000 the comma could be either kind of separator.
        let is_clear = text.split_once(',').is_none_or(|(_, fraction)| fraction.len() != 3);
        match text.replace(',', ".").parse::<f64>() {
            _ if text.is_empty() => Ok(None),
            Ok(number) if is_clear && number.is_finite() && number >= 0.0 => {
                Ok(Some((number * unit).round() as u64))
            }
            _ => Err(format!("{expected}, such as 2 or 0.5")),
        }
    }

    fn ticked<T: VariantArray + Copy>(&self, name: fn(T) -> &'static str) -> Option<Vec<T>> {
        let all = T::VARIANTS.iter().copied();
        Some(Vec::from_iter(all.filter(|choice| !self.text(name(*choice)).is_empty())))
            .filter(|ticked| !ticked.is_empty())
    }

    pub(super) fn parse(&self) -> Result<Policy, String> {
        let threshold = |name: &str| match self.text(name).eq_ignore_ascii_case(OFF) {
            true => Ok(Some(None)),
            false => self.number(name, "from 0 to 1, or off").map(|score| score.map(Some)),
        };
        let nsfw = NsfwPolicy {
            explicit_threshold: threshold("explicit_threshold")?,
            suggestive_threshold: threshold("suggestive_threshold")?,
            violence_threshold: threshold("violence_threshold")?,
            tiles: (!self.text("tiles").is_empty()).then_some(true),
            tile_threshold: self.number("tile_threshold", "from 0 to 1")?,
        };
        let types =
            self.text("allow_types").split([',', ' ', '\r', '\n']).filter(|word| !word.is_empty());
        let types: Vec<String> = types.map(String::from).collect();
        let hold_unit = if self.text("hold_unit") == "hours" { HOUR_SECS } else { DAY_SECS };
        Ok(Policy {
            name: self.name().to_owned(),
            allow_types: Some(types)
                .filter(|types| !types.is_empty() || !self.text("no_types").is_empty()),
            max_bytes: self.amount(
                "max_megabytes",
                MEGABYTE,
                "The largest file must be a number of MB",
            )?,
            deny: self.ticked(|denial: Denial| denial.rule().into_str()),
            sanitize: self.ticked(|step: SanitizeStep| step.into_str()),
            nsfw: Some(nsfw).filter(|nsfw| *nsfw != NsfwPolicy::default()),
            unreadable: match self.text("unreadable") {
                "allow" => Some(UnreadablePolicy::Allow),
                "fail" => Some(UnreadablePolicy::Fail),
                _ => None,
            },
            hold_secs: self.amount("hold", hold_unit, "The time to keep files must be a number")?,
        })
    }

    pub(super) fn fields(&self, is_new: bool) -> Markup {
        let line = |name: &str, title: &str, if_empty: &str| {
            html! {
                label { (title) input name=(name) value=(self.text(name)) placeholder=(if_empty) autocomplete="off"; }
            }
        };
        let tick = |name: &str, title: &str| {
            html! {
                label.check { input type="checkbox" name=(name) checked[!self.text(name).is_empty()]; (title) }
            }
        };
        let choose = |name: &str, title: &str, choices: &[(&str, &str)]| {
            html! {
                label {
                    (title)
                    select name=(name) {
                        @for (value, title) in choices { option value=(value) selected[*value == self.text(name)] { (title) } }
                    }
                }
            }
        };
        let if_unreadable = [
            ("", "As the server is set"),
            ("fail", "Fail the scan"),
            ("allow", "Judge the part that was read"),
        ];
        html! {
            div.halves {
                section.card.stack {
                    h2 { "Files" }
                    label {
                        "Name"
                        input name="name" value=(self.name()) required readonly[!is_new] maxlength="64"
                            pattern="[a-z0-9_\\-]+" title="Small letters, digits, _ and -" autocomplete="off";
                    }
                    label {
                        span { "Allowed types " span.muted { "(one a line; image/* admits all but SVG)" } }
                        textarea name="allow_types" rows="6" placeholder="Any type" spellcheck="false" { (self.text("allow_types")) }
                    }
                    (tick("no_types", "If that list is empty, refuse every file"))
                    (line("max_megabytes", "Largest file, in MB", "The server's limit"))
                }
                section.card.stack {
                    h2 { "Refuse" }
                    @for denial in Denial::VARIANTS { (tick(denial.rule().into_str(), explained(*denial))) }
                    (choose("unreadable", "If part of a file cannot be read", &if_unreadable))
                }
                section.card.stack {
                    h2 { "Sanitize" }
                    p.muted.fine { "A copy is made, scanned, and published in place of the file. A file that is refused only for what these steps remove is then publishable as its copy." }
                    @for step in SanitizeStep::VARIANTS { (tick(step.into_str(), explained_step(*step))) }
                }
                section.card.stack {
                    h2 { "NSFW" }
                    p.muted.fine { "The score, from 0 to 1, from which a picture is flagged. Lower is stricter, and " code { (OFF) } " turns the category off." }
                    div.filters {
                        (line("explicit_threshold", "Explicit", "Server's"))
                        (line("suggestive_threshold", "Suggestive", "Server's"))
                        (line("violence_threshold", "Violence", "Server's"))
                    }
                    (tick("tiles", "Judge overlapping tiles of large pictures too, which takes ten times the work"))
                    (line("tile_threshold", "The score from which a tile counts", &cordon_domain::DEFAULT_TILE_THRESHOLD.to_string()))
                }
                section.card.stack {
                    h2 { "Holding" }
                    p.muted.fine { "A held file can be downloaded, and its flagged pictures are shown in the review queue. Every file under this policy is kept on the server for this long, unless it is infected." }
                    div.filters {
                        (line("hold", "Keep files for", "Do not keep them"))
                        (choose("hold_unit", "Unit", &[("days", "Days"), ("hours", "Hours")]))
                    }
                }
            }
        }
    }
}

fn explained(denial: Denial) -> &'static str {
    match denial {
        Denial::Executable => "Programs, installers and shortcuts",
        Denial::Macro => "Macros and DDE links in documents",
        Denial::Script => "Scripts in PDF, HTML and SVG",
        Denial::EmbeddedFile => "Files attached to a PDF, or embedded in a document",
        Denial::Polyglot => "Pictures, videos and PDFs that are something else as well",
        Denial::ExtensionMismatch => "Names that end as another type's do",
        Denial::RemoteContent => "Files that contact another computer when they are opened",
        Denial::RunnableName => "Names that run on a double click, such as .js and .bat",
        Denial::Formula => "Formulas in CSV and TSV files",
        Denial::Location => "Pictures and videos that record where they were made",
    }
}

fn explained_step(step: SanitizeStep) -> &'static str {
    match step {
        SanitizeStep::Metadata => {
            "Remove a picture's location and other metadata, and keep its pixels"
        }
        SanitizeStep::Reencode => {
            "Write pictures afresh: upright, without metadata, in a format that browsers show"
        }
        SanitizeStep::ActiveContent => {
            "Remove macros, scripts, remote content, embedded files and CSV formulas"
        }
    }
}

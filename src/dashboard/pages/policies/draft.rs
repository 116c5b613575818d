//! A policy as its form holds it: as text, so that a mistake can be shown as it was typed.

use std::collections::BTreeMap;
use std::str::FromStr;

use cordon_domain::{Denial, NsfwPolicy, Policy, Threshold, UnreadablePolicy};
use maud::{Markup, html};
use strum::VariantArray;

use crate::dashboard::access::Fields;

const OFF: &str = "off";
const TEXTS: [&str; 10] = [
    "name",
    "allow_types",
    "max_bytes",
    "explicit_threshold",
    "suggestive_threshold",
    "violence_threshold",
    "tiles",
    "tile_threshold",
    "unreadable",
    "hold_secs",
];

/// By the API's names. A ticked box is any text.
pub(super) struct Draft(BTreeMap<&'static str, String>);

impl Draft {
    pub(super) fn of(policy: &Policy) -> Self {
        let nsfw = policy.nsfw.unwrap_or_default();
        let score = |threshold: Threshold| {
            threshold.map(|threshold| threshold.map_or(OFF.into(), |score| score.to_string()))
        };
        let unreadable = policy
            .unreadable
            .map(|unreadable| if unreadable == UnreadablePolicy::Allow { "allow" } else { "fail" });
        let texts = [
            Some(policy.name.clone()),
            policy.allow_types.as_ref().map(|types| types.join("\n")),
            policy.max_bytes.map(|bytes| bytes.to_string()),
            score(nsfw.explicit_threshold),
            score(nsfw.suggestive_threshold),
            score(nsfw.violence_threshold),
            nsfw.tiles.filter(|is_on| *is_on).map(|_| "on".into()),
            nsfw.tile_threshold.map(|score| score.to_string()),
            unreadable.map(String::from),
            policy.hold_secs.map(|secs| secs.to_string()),
        ];
        let ticked =
            policy.deny.iter().flatten().map(|denial| (denial.rule().into_str(), "on".into()));
        Self(TEXTS.into_iter().zip(texts.map(Option::unwrap_or_default)).chain(ticked).collect())
    }

    pub(super) fn posted(form: &Fields) -> Self {
        let names =
            TEXTS.into_iter().chain(Denial::VARIANTS.iter().map(|denial| denial.rule().into_str()));
        Self(names.map(|name| (name, form.field(name).trim().to_owned())).collect())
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
        let denied = Denial::VARIANTS
            .iter()
            .filter(|denial| !self.text(denial.rule().into_str()).is_empty());
        let denied: Vec<Denial> = denied.copied().collect();
        Ok(Policy {
            name: self.name().to_owned(),
            allow_types: Some(types).filter(|types| !types.is_empty()),
            max_bytes: self.number("max_bytes", "a whole number")?,
            deny: Some(denied).filter(|denied| !denied.is_empty()),
            nsfw: Some(nsfw).filter(|nsfw| *nsfw != NsfwPolicy::default()),
            unreadable: match self.text("unreadable") {
                "allow" => Some(UnreadablePolicy::Allow),
                "fail" => Some(UnreadablePolicy::Fail),
                _ => None,
            },
            hold_secs: self.number("hold_secs", "a whole number")?,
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
        let choices = [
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
                    (line("max_bytes", "Largest file, in bytes", "The server's limit"))
                }
                section.card.stack {
                    h2 { "Refuse" }
                    @for denial in Denial::VARIANTS { (tick(denial.rule().into_str(), explained(*denial))) }
                    label {
                        "If part of a file cannot be read"
                        select name="unreadable" {
                            @for (value, title) in choices {
                                option value=(value) selected[value == self.text("unreadable")] { (title) }
                            }
                        }
                    }
                }
                section.card.stack {
                    h2 { "NSFW" }
                    p.muted.fine { "The score, from 0 to 1, from which a picture is flagged. Lower is stricter, and " code { (OFF) } " turns the category off." }
                    div.filters {
                        (line("explicit_threshold", "Explicit", "Server's"))
                        (line("suggestive_threshold", "Suggestive", "Server's"))
                        (line("violence_threshold", "Violence", "Server's"))
                    }
                    (tick("tiles", "Judge parts of large pictures too, for collages and screenshots"))
                    (line("tile_threshold", "The score from which a part counts", &cordon_domain::DEFAULT_TILE_THRESHOLD.to_string()))
                }
                section.card.stack {
                    h2 { "Holding" }
                    p.muted.fine { "A held file can be downloaded, and its flagged pictures are shown in the review queue. Every file under this policy is kept on the server for this long, unless it is infected." }
                    (line("hold_secs", "Keep files for, in seconds (a day is 86400)", "Do not keep them"))
                }
            }
        }
    }
}

fn explained(denial: Denial) -> &'static str {
    match denial {
        Denial::Executable => "Programs, installers and shortcuts",
        Denial::Macro => "Macros in documents",
        Denial::Script => "Scripts in PDF, HTML and SVG",
        Denial::EmbeddedFile => "Files attached to a PDF, or embedded in a document",
        Denial::Polyglot => "Pictures, videos and PDFs that are something else as well",
        Denial::ExtensionMismatch => "Names that end as another type's do",
    }
}

//! The API's manual, rendered from the same Markdown that the repository holds.

use std::collections::HashMap;

use actix_web::{HttpRequest, HttpResponse};
use maud::{PreEscaped, html};
use pulldown_cmark::{Alignment, Event, HeadingLevel, Options, Parser, Tag, TagEnd};

use crate::dashboard::access::SignedIn;
use crate::dashboard::layout::{self, Section, nav_link};
use crate::dashboard::problem::Problem;
use crate::http::AppState;

/// Each page's file name without `.md`, its title and its text.
const SOURCES: [(&str, &str, &str); 6] = [
    ("api", "API", include_str!("../../../docs/api.md")),
    ("policies", "Policies", include_str!("../../../docs/policies.md")),
    ("sanitizing", "Sanitized copies", include_str!("../../../docs/sanitizing.md")),
    ("webhooks", "Webhooks", include_str!("../../../docs/webhooks.md")),
    ("transfers", "Transfers", include_str!("../../../docs/transfers.md")),
    ("formats", "Formats", include_str!("../../../docs/formats.md")),
];

const DEFAULT_URL: &str = "https://127.0.0.1:8443";

pub struct Chapter {
    name: &'static str,
    title: &'static str,
    html: String,
    /// The anchor and text of each second-level heading.
    sections: Vec<(String, String)>,
}

pub async fn show(user: SignedIn, request: HttpRequest) -> Result<HttpResponse, Problem> {
    let name = request.match_info().get("page").unwrap_or("api");
    let render = |(name, title, markdown)| {
        Chapter::render(name, title, &for_this_server(markdown, &user.state))
    };
    let manual = user.dashboard.manual.get_or_init(|| SOURCES.map(render).into());
    let shown =
        manual.iter().find(|chapter| chapter.name == name).ok_or_else(Problem::no_such_page)?;
    let content = html! {
        div.sided {
            nav.side aria-label="Documentation" {
                @for chapter in manual {
                    (nav_link(chapter.title, &format!("/dashboard/docs/{}", chapter.name), chapter.name == name))
                    @if chapter.name == name {
                        @for (anchor, text) in &shown.sections { a.section href={ "#" (anchor) } { (text) } }
                    }
                }
                a href="/openapi.json" { "OpenAPI document" }
            }
            article.card.prose {
                p.notice { "This server's address is " code { (user.state.base_url) } }
                (PreEscaped(&shown.html))
            }
        }
    };
    Ok(layout::page(&user, Section::Docs, shown.title, content))
}

/// What stands between `<!-- operator -->` and `<!-- end -->` needs the repository or the server's
/// host, and is left out. So is a `<!-- billing -->` part, on a server without billing.
fn for_this_server(markdown: &str, state: &AppState) -> String {
    let mut text = markdown.replace(DEFAULT_URL, &state.base_url);
    let marks = ["<!-- operator -->"]
        .into_iter()
        .chain((!state.cordon.has_billing()).then_some("<!-- billing -->"));
    for mark in marks {
        while let Some((before, rest)) = text.split_once(mark) {
            text = format!(
                "{before}{}",
                rest.split_once("<!-- end -->").map_or("", |(_, after)| after)
            );
        }
    }
    text
}

impl Chapter {
    fn render(name: &'static str, title: &'static str, markdown: &str) -> Self {
        let events: Vec<Event<'_>> = Parser::new_ext(markdown, Options::ENABLE_TABLES).collect();
        let mut output = Vec::new();
        let mut sections = Vec::new();
        let mut anchors = HashMap::new();
        for (index, mut event) in events.iter().cloned().enumerate() {
            match &mut event {
                Event::Start(Tag::Heading { level, id, .. }) => {
                    let text = heading_text(events.iter().skip(index));
                    let anchor = anchor(&text, &mut anchors);
                    *id = Some(anchor.clone().into());
                    sections.extend((*level == HeadingLevel::H2).then_some((anchor, text)));
                }
                Event::Start(Tag::Link { dest_url, .. }) => *dest_url = served_at(dest_url).into(),
                Event::Start(Tag::Table(alignments)) => {
                    // Alignment would be written as an inline style, which the CSP forbids.
                    alignments.fill(Alignment::None);
                    output.push(Event::Html(r#"<div class="scroll" tabindex="0">"#.into()));
                }
                Event::End(TagEnd::Table) => {
                    output.extend([event, Event::Html("</div>".into())]);
                    continue;
                }
                Event::InlineHtml(text) if !text.starts_with("<!--") => {
                    event = Event::Text(text.clone());
                }
                Event::Html(_) | Event::InlineHtml(_) => continue,
                Event::Start(Tag::Image { .. }) | Event::End(TagEnd::Image) => continue,
                _ => {}
            }
            output.push(event);
        }
        let mut html = String::new();
        pulldown_cmark::html::push_html(&mut html, output.into_iter());
        Self { name, title, html, sections }
    }
}

fn heading_text<'a>(from_heading: impl Iterator<Item = &'a Event<'a>>) -> String {
    let inside = from_heading.take_while(|event| !matches!(event, Event::End(TagEnd::Heading(_))));
    inside
        .filter_map(|event| match event {
            Event::Text(text) | Event::Code(text) => Some(text.as_ref()),
            _ => None,
        })
        .collect()
}

/// Spelt as GitHub spells it, so that the same links work in both places.
fn anchor(heading: &str, taken: &mut HashMap<String, usize>) -> String {
    let is_dropped = |c: char| !c.is_alphanumeric() && !matches!(c, ' ' | '-' | '_');
    let anchor = heading.to_lowercase().replace(is_dropped, "").replace(' ', "-");
    match *taken.entry(anchor.clone()).and_modify(|repeats| *repeats += 1).or_default() {
        0 => anchor,
        repeats => format!("{anchor}-{repeats}"),
    }
}

/// A test follows every link, so one to a page that is not served fails it.
fn served_at(link: &str) -> String {
    match link.split_once(".md").filter(|_| !link.starts_with("https://")) {
        Some((name, fragment)) => format!("/dashboard/docs/{name}{fragment}"),
        None => link.to_owned(),
    }
}

//! The links in a style sheet, which a browser follows without a click.

use cssparser::{Parser, Token};

use super::links::leaves_page;

/// The functions in which a plain string is a link.
const LINKING_FUNCTIONS: [&str; 5] = ["url", "src", "image", "image-set", "-webkit-image-set"];
/// Anything nested deeper is taken for a link.
const MAX_DEPTH: u32 = 32;

/// `None` if it has no link that leaves the page.
pub(super) fn without_outside_links(style: &str) -> Option<String> {
    if !style.contains(['(', '@']) {
        return None;
    }
    let mut links = Vec::new();
    find_links(&mut Parser::new(style), 0, &mut links);
    let (mut rest, mut copied_up_to) = (String::new(), 0);
    for (start, end, replacement) in &links {
        rest += style.get(copied_up_to..*start).unwrap_or_default();
        rest += replacement;
        copied_up_to = *end;
    }
    (!links.is_empty()).then(|| rest + style.get(copied_up_to..).unwrap_or_default())
}

/// Adds each link's start, its end, and what takes its place. True if a string here leaves the page.
fn find_links(
    parser: &mut Parser<'_>,
    depth: u32,
    links: &mut Vec<(usize, usize, &'static str)>,
) -> bool {
    let mut has_outside_string = false;
    loop {
        let start = parser.position().byte_index();
        let Ok(token) = parser.next_including_whitespace_and_comments().cloned() else {
            return has_outside_string;
        };
        let replacement = match &token {
            // A namespace is written as a link, but is never fetched.
            Token::AtKeyword(rule)
                if rule.eq_ignore_ascii_case("import")
                    || rule.eq_ignore_ascii_case("namespace") =>
            {
                let mut is_namespace = depth == 0 && rule.eq_ignore_ascii_case("namespace");
                while let Some(token) =
                    parser.next().ok().filter(|token| **token != Token::Semicolon)
                {
                    is_namespace &= *token != Token::CurlyBracketBlock;
                }
                (!is_namespace).then_some("")
            }
            Token::QuotedString(text) => {
                has_outside_string |= leaves_page(text);
                None
            }
            Token::UnquotedUrl(link) => leaves_page(link).then_some("none"),
            Token::Function(_)
            | Token::ParenthesisBlock
            | Token::CurlyBracketBlock
            | Token::SquareBracketBlock => {
                let is_linking = matches!(&token, Token::Function(name) if LINKING_FUNCTIONS.iter().any(|known| name.eq_ignore_ascii_case(known)));
                let earlier = links.len();
                let inside = parser.parse_nested_block(|inner| {
                    let is_link =
                        depth == MAX_DEPTH || (find_links(inner, depth + 1, links) && is_linking);
                    Ok::<_, cssparser::ParseError<()>>(is_link)
                });
                (inside != Ok(false)).then(|| {
                    links.truncate(earlier);
                    "none"
                })
            }
            _ => None,
        };
        links.extend(replacement.map(|text| (start, parser.position().byte_index(), text)));
    }
}

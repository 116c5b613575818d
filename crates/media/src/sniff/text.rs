//! Formats that are text: SVG, HTML, XML and e-mail.

use std::borrow::Cow;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use memchr::memmem::find;

use super::{CHUNK_BYTES, SNIFF_BYTES};
use crate::bytes::Fields;
use crate::format::Format;

/// Words in a start tag that declare the element's content to be base64: those of single-file
/// office documents, of e-invoices, and of XML in general.
pub(crate) const BINARY_ELEMENTS: [&[u8]; 9] = [
    b"binary-data",
    b"binaryData",
    b"binData",
    b"BinaryObject",
    b"mimeCode=",
    b"<Attachment>",
    b"contentType=",
    b"base64",
    b"Base64",
];

/// How base64 begins for JPEG, PNG, GIF, WebP, TIFF, AVIF and its kin, PDF, zip and compound files.
pub(crate) const BASE64_STARTS: [&[u8]; 14] = [
    b"/9j/",
    b"_9j_",
    b"iVBORw0K",
    b"R0lGOD",
    b"UklGR",
    b"SUkqA",
    b"TU0AK",
    b"AAAAGGZ0eXB",
    b"AAAAHGZ0eXB",
    b"AAAAIGZ0eXB",
    b"AAAAJGZ0eXB",
    b"JVBERi0",
    b"UEsDB",
    b"0M8R4KGx",
];

/// The lines that open a message in ASCII armour.
pub(crate) const ARMOURS: [&[u8]; 3] =
    [b"-----BEGIN PGP MESSAGE-----", b"-----BEGIN CMS-----", b"-----BEGIN PKCS7-----"];

/// Signs of a `data:` URL, JPEG or uuencoded file, plain or with some letter escaped.
const INLINE_SIGNS: &str = r":image/|data:application/|data:text/|data&|data%|data\|&#97|&#x61|&#100|&#x64|&#116|&#x74|&#00|&#x00|9j\|9j&#|9j%2|begin 6|begin 7|begin 4|begin 0";

/// Each sign also in UTF-16 and UTF-32, of either byte order.
static INLINE_FINDER: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
    let signs = INLINE_SIGNS.split('|').map(str::as_bytes);
    let capitals = [b"BASE64".as_slice(), b":IMAGE/"];
    let signs = signs.chain(capitals).chain(BASE64_STARTS).chain(BINARY_ELEMENTS).chain(ARMOURS);
    let widths = |sign: &[u8]| {
        [0, 1, 3].map(|zeros| sign.chunks(1).collect::<Vec<_>>().join(&[0; 3][..zeros]))
    };
    AhoCorasick::new(signs.flat_map(widths)).ok()
});

/// With these too, a browser takes a file for HTML. After a prolog, they begin all kinds of XML.
const HTML_STARTS: &str = "script iframe h1 font table a style title b br svg object embed form";

const MAIL_HEADERS: &str = "arc-seal authentication-results cc content-transfer-encoding \
    content-type date delivered-to dkim-signature from message-id mime-version received reply-to \
    return-path sender subject to";

const MEMO_HEADERS: [&str; 7] = ["to:", "from:", "cc:", "subject:", "re:", "date:", "memo"];

/// In any ASCII-based encoding.
pub(crate) fn is_text(head: &[u8]) -> bool {
    head.iter().all(|byte| matches!(byte, 0x07..=0x0d | 0x1b | 0x20..))
}

/// Also in a wide encoding, or with a stray control character.
pub(super) fn is_nearly_text(head: &[u8]) -> bool {
    let filled = || head.iter().filter(|byte| **byte != 0);
    let strays = filled().filter(|byte| !is_text(&[**byte])).count();
    let filled = filled().count();
    // DOS ends a text with Ctrl-Z, and some programs still write it.
    let is_short_text =
        head.len() >= 16 && strays == 1 && filled == head.len() && str::from_utf8(head).is_ok();
    is_text(head.strip_suffix(b"\x1a").unwrap_or(head))
        || is_short_text
        || is_utf16(head)
        || (5 * filled >= head.len().max(200) && 200 * strays <= filled)
}

pub(crate) fn is_utf16(head: &[u8]) -> bool {
    matches!(head, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) && is_text(&without_byte_order_mark(head))
}

pub(super) fn format(bytes: &[u8]) -> Option<Format> {
    if is_mail(bytes.up_to(CHUNK_BYTES)) {
        return Some(Format::Mail);
    }
    markup(&without_byte_order_mark(bytes.up_to(SNIFF_BYTES)))
}

pub(super) fn holds_pdf_object(text: &[u8]) -> bool {
    memchr::memmem::find_iter(text, b"obj")
        .any(|at| text.up_to(at).trim_ascii_end().last().is_some_and(u8::is_ascii_digit))
}

/// Whether people would call it plain text, although the walk reads it as a mail or a page.
pub(super) fn is_prose(format: Format, text: &[u8]) -> bool {
    let text = text.up_to(SNIFF_BYTES).to_ascii_lowercase();
    let mut lines = text.split(|byte| *byte == b'\n');
    if format == Format::Mail {
        // A memo names people, and has none of the headers that a mail program adds.
        let is_for_people = |line: &[u8]| {
            MEMO_HEADERS.iter().any(|name| line.starts_with(name.as_bytes()))
                && !line.contains(&b'@')
        };
        return lines.take_while(|line| !line.trim_ascii().is_empty()).all(is_for_people);
    }
    // Markdown may begin with a tag, but is no whole page.
    let is_markdown = |line: &[u8]| {
        ["# ", "## ", "### ", "```"].iter().any(|mark| line.starts_with(mark.as_bytes()))
            || line.holds(b"](")
    };
    let is_page = ["<!doctype", "<html", "<head", "<body", "<script"]
        .iter()
        .any(|tag| text.holds(tag.as_bytes()));
    format == Format::Html && !is_page && lines.any(is_markdown)
}

/// Whether this part of a text shows that it is worth a decoder's time.
pub(crate) fn holds_inline(format: Format, window: &[u8]) -> bool {
    INLINE_FINDER.as_ref().is_none_or(|finder| finder.is_match(window))
        // An SVG passes for XML when its comments outlast the head.
        || (format == Format::Xml && window.holds(b"w3.org/2000/svg"))
}

/// Also turns UTF-16 into UTF-8.
pub(crate) fn without_byte_order_mark(bytes: &[u8]) -> Cow<'_, [u8]> {
    let (units, unit): (_, fn([u8; 2]) -> u16) = match bytes {
        [0xef, 0xbb, 0xbf, rest @ ..] => return rest.into(),
        [0xff, 0xfe, rest @ ..] => (rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => (rest, u16::from_be_bytes),
        [b'<', 0, 1..=255, 0, ..] => (bytes, u16::from_le_bytes),
        [0, b'<', 0, 1..=255, ..] => (bytes, u16::from_be_bytes),
        _ => return bytes.into(),
    };
    let units = units.as_chunks().0.iter().copied().map(unit);
    let text =
        char::decode_utf16(units).map(|character| character.unwrap_or(char::REPLACEMENT_CHARACTER));
    text.collect::<String>().into_bytes().into()
}

/// Decides by the root element. Text that ends before its root counts as XML.
pub(crate) fn markup(text: &[u8]) -> Option<Format> {
    let mut rest = text.trim_ascii_start();
    let mut has_prolog = rest.is_empty() && text.len() > 1000;
    loop {
        let closer: &[u8] = match rest {
            [b'<', b'!', b'-', b'-', ..] => b"-->",
            [b'<', b'?', ..] => b"?>",
            _ if rest.up_to(14).eq_ignore_ascii_case(b"<!doctype html") => {
                return Some(Format::Html);
            }
            [b'<', b'!', ..] => {
                match memchr::memchr2(b'[', b'>', rest).and_then(|at| rest.byte(at)) {
                    Some(b'[') => b"[",
                    _ => b">",
                }
            }
            // Between and after the declarations inside a DOCTYPE.
            [b']' | b'"' | b'\'' | b'%', ..] if has_prolog => b">",
            _ => break,
        };
        let end = if closer == b">" { declaration_end(rest) } else { find(rest, closer) };
        let Some(end) = end else { return Some(Format::Xml) };
        rest = rest.after(end + closer.len()).trim_ascii_start();
        has_prolog = true;
    }
    let Some(tag) = rest.strip_prefix(b"<") else {
        return (has_prolog && rest.is_empty()).then_some(Format::Xml);
    };
    let name = tag.split(|byte| byte.is_ascii_whitespace() || b"/>".contains(byte)).next()?;
    let is_html = |root: &str| name.eq_ignore_ascii_case(root.as_bytes());
    if name == b"svg" || name.ends_with(b":svg") {
        Some(Format::Svg)
    } else if ["html", "head", "body", "div", "p", "img", "meta"].into_iter().any(is_html)
        || (!has_prolog && HTML_STARTS.split(' ').any(is_html))
    {
        Some(Format::Html)
    } else {
        (has_prolog || tag.up_to(200).holds(b"xmlns")).then_some(Format::Xml)
    }
}

/// The first `>` outside quotes: an entity's value may hold markup.
fn declaration_end(declaration: &[u8]) -> Option<usize> {
    let mut quote = None;
    declaration.iter().position(|&byte| {
        match quote {
            None if matches!(byte, b'"' | b'\'') => quote = Some(byte),
            Some(open) if open == byte => quote = None,
            _ => {}
        }
        byte == b'>' && quote.is_none()
    })
}

/// A message or an mbox: a block of header lines, of which two are usual in mail or one
/// announces content that mail programs would show.
pub(crate) fn is_mail(head: &[u8]) -> bool {
    let head = head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(head).trim_ascii_start();
    let lines = head.split_inclusive(|&byte| byte == b'\n');
    let (mut usual, mut all, mut has_media_type) = (0, 0, false);
    for line in lines.skip(usize::from(head.starts_with(b"From "))) {
        if line.trim_ascii().is_empty() {
            return usual >= 2 || has_media_type;
        }
        if line.starts_with(b" ") || line.starts_with(b"\t") || !line.ends_with(b"\n") {
            continue;
        }
        let name = memchr::memchr(b':', line).map(|colon| line.up_to(colon));
        let Some(name) = name.filter(|name| name.iter().all(u8::is_ascii_graphic)) else {
            return usual >= 2;
        };
        let is_usual =
            MAIL_HEADERS.split(' ').any(|header| name.eq_ignore_ascii_case(header.as_bytes()));
        has_media_type |= name.eq_ignore_ascii_case(b"content-type") && {
            let line = line.to_ascii_lowercase();
            line.holds(b"multipart/") || line.holds(b"image/") || line.holds(b"message/")
        };
        usual += usize::from(is_usual);
        all += usize::from(is_usual || name.up_to(2).eq_ignore_ascii_case(b"x-"));
    }
    // The headers outlast the head, as relays' and filters' additions often do.
    usual >= 2 || (all >= 2 && head.len() >= SNIFF_BYTES)
}

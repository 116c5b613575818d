//! Where a link leads.

use percent_encoding::percent_decode_str;

/// Schemes that reach another computer, or hand the link to a program, without two slashes.
const REACHING_SCHEMES: [&str; 8] =
    ["http", "ftp", "mhtml", "script", "ms-", "search", "smb", "its"];

/// Whether an office program would fetch it from the web or from a network share.
pub(crate) fn is_on_network(target: &str) -> bool {
    let target =
        percent_decode_str(target).decode_utf8_lossy().replace('\\', "/").to_ascii_lowercase();
    let target = String::from_iter(target.chars().filter(|character| !character.is_whitespace()));
    let (scheme, rest) =
        target.split_once(':').filter(|(scheme, _)| !scheme.contains('/')).unwrap_or(("", &target));
    let path = rest.trim_start_matches('/');
    let is_local = path.get(1..2) == Some(":") || path.starts_with("localhost/");
    match (scheme, rest.len() - path.len()) {
        ("file", 3) => false,
        ("" | "file", slashes) => slashes >= 2 && !is_local,
        // That is a drive.
        _ if scheme.len() == 1 => false,
        (_, slashes) => {
            slashes >= 2 || REACHING_SCHEMES.iter().any(|known| scheme.starts_with(known))
        }
    }
}

/// Whether a browser would make a request for it. Even a relative link can change after the scan.
pub(super) fn leaves_page(link: &str) -> bool {
    let link = link.trim_matches(|character: char| character <= ' ');
    !(link.is_empty() || link.starts_with('#') || has_scheme(link, &["data:", "about:blank"]))
}

/// Browsers ignore spaces before a link, and tabs and line breaks inside it.
pub(super) fn has_scheme(link: &str, schemes: &[&str]) -> bool {
    let letters = link.bytes().filter(u8::is_ascii_graphic).map(|byte| byte.to_ascii_lowercase());
    schemes.iter().any(|scheme| letters.clone().take(scheme.len()).eq(scheme.bytes()))
}

//! Matching YARA rules against the parts that a walk has found.

use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;

use boreal::scanner::{EvaluatedRule, ScanParams};
use boreal::{MetadataValue, Scanner};
use cordon_domain::{YaraRule, usual_extension};

use crate::bytes::Fields;
use crate::protocol::{self, Event, JobFiles, Matching, PartToMatch};
use crate::sink::Content;

/// Every scan that a rule matches stores its texts.
const MAX_TEXT_BYTES: usize = 300;

/// The rules of this process's first job. It is never given any others.
pub(super) struct Matcher(Scanner);

impl Matcher {
    pub fn new(rules: Option<File>) -> io::Result<Self> {
        let texts = rmp_serde::from_slice(map(rules)?.as_ref()).map_err(io::Error::other)?;
        // The server has already named the files that do not compile.
        let mut scanner = crate::yara::compile(&texts, |_, _| {});
        // A rule needs only to match, and its matches would fill memory.
        scanner.set_scan_params(ScanParams::default().match_max_length(0));
        Ok(Self(scanner))
    }

    /// Without `finds_all`, it goes on after a match only to find a part inside that matches too.
    pub fn run(
        &mut self,
        mut socket: &UnixStream,
        job: Matching,
        files: JobFiles,
    ) -> io::Result<()> {
        let parts: Vec<PartToMatch> =
            (0..job.parts).map(|_| protocol::receive(&mut socket)).collect::<Result<_, _>>()?;
        let scanner = &mut self.0;
        let (upload, unpacked, mut matched_depth) =
            (map(Some(files.upload))?, map(files.unpacked)?, None);
        for (index, part) in parts.iter().enumerate() {
            if !job.finds_all && matched_depth >= Some(part.depth) {
                break;
            }
            let source = if part.extent.is_unpacked { &unpacked } else { &upload };
            let bytes =
                source.as_ref().span(part.extent.start as usize, part.extent.length as usize);
            describe(scanner, part).map_err(io::Error::other)?;
            let result = scanner
                .scan_mem(bytes.ok_or(io::ErrorKind::InvalidData)?)
                .map_err(|(error, _)| io::Error::other(error))?;
            for rule in result.rules.iter().take(if job.finds_all { usize::MAX } else { 1 }) {
                protocol::send(&mut socket, &Event::Matched(index, summary(scanner, rule)))?;
                matched_depth = Some(part.depth);
            }
        }
        protocol::send(&mut socket, &Event::Finished { skipped_pictures: 0 })
    }
}

fn map(file: Option<File>) -> io::Result<Content> {
    Content::map_and_close(file.ok_or(io::ErrorKind::NotFound)?)
}

/// Sets the external variables. A part with no name gets the extension of its type.
fn describe(
    scanner: &mut Scanner,
    PartToMatch { path, media_type, .. }: &PartToMatch,
) -> Result<(), boreal::scanner::DefineSymbolError> {
    let (name, usual) = (
        path.rsplit('/').next().unwrap_or_default(),
        usual_extension(media_type).unwrap_or_default(),
    );
    let extension = name.rsplit_once('.').map_or(usual, |(_, own)| own).to_lowercase();
    scanner.define_symbol("filepath", path.as_str())?;
    scanner.define_symbol("filename", name)?;
    scanner.define_symbol(
        "extension",
        if extension.is_empty() { extension } else { format!(".{extension}") },
    )?;
    scanner.define_symbol("filetype", usual.to_uppercase())
}

fn summary(scanner: &Scanner, rule: &EvaluatedRule<'_>) -> YaraRule {
    let short = |text: &[u8]| String::from_utf8_lossy(text.up_to(MAX_TEXT_BYTES)).into_owned();
    let text = |key: &str| {
        rule.metadatas.iter().find_map(|entry| match entry.value {
            MetadataValue::Bytes(value)
                if scanner.get_string_symbol(entry.name).eq_ignore_ascii_case(key) =>
            {
                Some(short(scanner.get_bytes_symbol(value)))
            }
            _ => None,
        })
    };
    YaraRule {
        name: short(rule.name.as_bytes()),
        namespace: short(rule.namespace.as_bytes()),
        author: text("author"),
        description: text("description"),
    }
}

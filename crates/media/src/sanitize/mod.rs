//! Making a sanitized copy, inside a decoder. The server scans the copy before anyone may use it.

mod edit;
mod metadata;
mod package;
mod pdf;
mod reencode;

use std::collections::BTreeSet;
use std::io::Write;

use cordon_domain::{FeatureKind, SanitizeStep};

use crate::format::Format;
use crate::formats::active::tables;
use crate::protocol::Job;
use crate::sink::{Blob, ReadResult, Sink};
use crate::sniff;

/// What a copy lacks, in plain words.
pub(crate) type Removed = BTreeSet<&'static str>;

const SIGNATURE: &str = "a digital signature";

/// The copy's bytes. `None` if the step has nothing to do.
pub(crate) fn sanitize(
    socket: &mut dyn Write,
    job: &Job,
    step: SanitizeStep,
    file: Blob<'_>,
    removed: &mut Removed,
) -> ReadResult<Option<Vec<u8>>> {
    let (bytes, format) = (file.bytes, sniff::formats(file.bytes).0);
    let copy = match (step, format) {
        (SanitizeStep::Reencode, _) => {
            // It loses all that this would.
            let _ = metadata::strip(format, bytes, removed);
            return reencode::reencode(socket, job, format, file, removed).map(Some);
        }
        (SanitizeStep::Metadata, _) => metadata::strip(format, bytes, removed)?,
        (SanitizeStep::ActiveContent, Format::Svg) => {
            edit::without_active_markup(bytes, "", removed)?
        }
        (SanitizeStep::ActiveContent, Format::Pdf) => {
            pdf::sanitize(bytes, job.limits.max_decoder_memory_bytes, removed)?
        }
        (SanitizeStep::ActiveContent, Format::Zip) => {
            package::sanitize(&mut bare_sink(socket, job), bytes, 0, removed)?
        }
        (SanitizeStep::ActiveContent, _) => with_formulas_as_text(bytes, removed)?,
    };
    Ok((!removed.is_empty()).then_some(copy))
}

/// A sink that enforces the limits, and opens no part.
pub(crate) fn bare_sink<'a>(socket: &'a mut dyn Write, job: &'a Job) -> Sink<'a> {
    Sink::new(socket, job, None, |_, _| Ok(()))
}

fn plain_words(kind: FeatureKind) -> &'static str {
    match kind {
        FeatureKind::Macro => "macros",
        FeatureKind::Script => "scripts",
        FeatureKind::RemoteContent => "remote content",
        FeatureKind::Formula => "formulas",
        _ => "embedded files",
    }
}

/// A spreadsheet takes a cell that begins with an apostrophe for text.
fn with_formulas_as_text(table: &[u8], removed: &mut Removed) -> ReadResult<Vec<u8>> {
    edit::edited(table, |text| {
        let formulas = tables::formulas(text, usize::MAX);
        removed.extend(formulas.first().map(|_| plain_words(FeatureKind::Formula)));
        Ok(formulas.into_iter().map(|at| (at..at, "'".to_owned())).collect())
    })
}

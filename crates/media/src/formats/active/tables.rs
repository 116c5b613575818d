//! The cells of a CSV or TSV file that a spreadsheet would run.

use std::collections::BTreeSet;

use crate::bytes::Fields;
use crate::sniff::tables::{DELIMITERS, for_each_cell, is_formula};

/// The offsets of the signs that begin formulas, whichever delimiter the spreadsheet uses. It stops
/// once it has `most`.
pub(crate) fn formulas(text: &[u8], most: usize) -> BTreeSet<usize> {
    // Excel also takes the delimiter that a first line such as `sep=|` names.
    let named = text.byte(4).filter(|_| text.up_to(4).eq_ignore_ascii_case(b"sep="));
    let mut found = BTreeSet::new();
    for delimiter in DELIMITERS.into_iter().chain(named) {
        for_each_cell(text, delimiter, |start, cell, _| {
            if is_formula(cell) {
                let padding = text
                    .after(start)
                    .iter()
                    .take_while(|byte| byte.is_ascii_whitespace() || **byte == b'"');
                found.insert(start + padding.count());
            }
            found.len() < most
        });
    }
    found
}

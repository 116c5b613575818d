//! Tables that are text, such as CSV, and the cells in them that a spreadsheet would run.

use csv_core::{ReadFieldResult, ReaderBuilder};

use crate::bytes::Fields;

/// Which of these a spreadsheet uses depends on its language, and not on the file.
pub(crate) const DELIMITERS: [u8; 3] = [b',', b';', b'\t'];
/// A table is told by this many of its rows.
const SAMPLE_ROWS: usize = 200;
/// How many rows above the header, and below the data, may be titles and notes.
const MAX_TITLE_ROWS: usize = 6;
/// A list of one column has no longer entries. Lines of base64 are longer.
const MAX_LIST_ENTRY_BYTES: usize = 59;
/// The signs that begin a formula, and the wide forms that Japanese Excel takes for them.
const SIGNS: [&str; 8] = ["=", "＝", "+", "＋", "-", "－", "@", "＠"];
/// The functions that reach outside the sheet.
const REACHING_FUNCTIONS: [&str; 7] =
    ["HYPERLINK", "WEBSERVICE", "IMPORTXML", "IMPORTDATA", "IMPORTHTML", "IMAGE", "DDE"];

/// Gives each cell with its offset, and whether it ends a row. It stops when `visit` gives false.
pub(crate) fn for_each_cell(
    text: &[u8],
    delimiter: u8,
    mut visit: impl FnMut(usize, &[u8], bool) -> bool,
) {
    let mut reader = ReaderBuilder::new().delimiter(delimiter).build();
    let (mut cell, mut start, mut at, mut length) = (vec![0; 256], 0, 0, 0);
    loop {
        let (outcome, read, written) = reader.read_field(text.after(at), &mut cell[length..]);
        (at, length) = (at + read, length + written);
        match outcome {
            ReadFieldResult::InputEmpty => {}
            ReadFieldResult::OutputFull => cell.resize(2 * length, 0),
            ReadFieldResult::Field { record_end } if visit(start, &cell[..length], record_end) => {
                (start, length) = (at, 0)
            }
            ReadFieldResult::Field { .. } | ReadFieldResult::End => return,
        }
    }
}

/// A row that is not empty.
#[derive(Clone, Copy, Default)]
struct Row {
    cells: usize,
    is_filled: bool,
    /// How many of its cells begin with a space, as the clauses of a sentence do.
    spaced_cells: usize,
    ends_as_sentence: bool,
    /// How many words its last cell has, if that could be an entry of a list.
    entry_words: Option<usize>,
}

/// The type of a text that is a table. `is_whole` is false if more of it follows.
pub(super) fn media_type(text: &[u8], is_whole: bool) -> Option<&'static str> {
    let text = text.strip_suffix(b"\x1a").unwrap_or(text);
    if text.up_to(4).eq_ignore_ascii_case(b"sep=") && matches!(text.byte(5), Some(b'\r' | b'\n')) {
        return Some("text/csv");
    }
    let tables = DELIMITERS.map(|delimiter| (rows(text, delimiter, is_whole), delimiter));
    let widest =
        tables.iter().filter_map(|(rows, delimiter)| Some((columns(rows)?, *delimiter))).max();
    // Names have up to three words. Two lines are a list only if each is one word.
    let is_list = |(rows, _): &(Vec<Row>, u8)| {
        let most_words = if rows.len() == 2 { 1 } else { 3 };
        rows.len() >= 2
            && rows[1..].iter().all(|row| {
                row.cells == 1
                    && !row.ends_as_sentence
                    && row.entry_words.is_some_and(|words| words <= most_words)
            })
    };
    match widest {
        Some((_, b'\t')) => Some("text/tab-separated-values"),
        Some(_) => Some("text/csv"),
        None => tables.iter().all(is_list).then_some("text/csv"),
    }
}

fn rows(text: &[u8], delimiter: u8, is_whole: bool) -> Vec<Row> {
    let (mut rows, mut row) = (Vec::new(), Row::default());
    for_each_cell(text, delimiter, |_, cell, ends_row| {
        let content = cell.trim_ascii();
        row.spaced_cells += usize::from(row.cells > 0 && cell.starts_with(b" "));
        row.cells += 1;
        row.is_filled |= !content.is_empty();
        row.ends_as_sentence =
            content.contains(&b' ') && content.last().is_some_and(|last| b".!?:{".contains(last));
        let is_entry = content.len() <= MAX_LIST_ENTRY_BYTES
            && !content.iter().any(|byte| b"\t=(){}<>#".contains(byte));
        row.entry_words = is_entry.then(|| content.split(|byte| *byte == b' ').count());
        if ends_row {
            rows.extend(Some(std::mem::take(&mut row)).filter(|row| row.is_filled));
        }
        rows.len() < SAMPLE_ROWS
    });
    rows.truncate(rows.len() - usize::from(!is_whole && rows.len() > 1));
    rows
}

/// How many rows agree, and on how many columns, if they make a table.
fn columns(rows: &[Row]) -> Option<(usize, usize)> {
    let table_from = |header: usize| {
        let (columns, table) = (rows[header].cells, &rows[header..]);
        // Some programs leave out the empty cells that end a row.
        let end = table.iter().rposition(|row| row.cells > 1)? + 1;
        let (table, notes) = table.split_at(end);
        let count = |test: &dyn Fn(&Row) -> bool| table.iter().filter(|row| test(row)).count();
        let (full, fitting) = (
            count(&|row| row.cells == columns),
            count(&|row| (2..=columns + 1).contains(&row.cells)),
        );
        let is_prose = 2 * count(&|row| row.spaced_cells > 0) > end
            && (count(&|row| row.ends_as_sentence) > 0 || full < end || end < 3);
        let is_enough =
            full >= 2 || (fitting >= 2 && columns >= 3) || (rows.len() == 1 && columns >= 2);
        let is_table = columns >= 2
            && is_enough
            && !is_prose
            && 10 * fitting >= 9 * end
            && header + notes.len() <= MAX_TITLE_ROWS.min(2 * end);
        is_table.then_some((full, columns))
    };
    (0..rows.len().min(MAX_TITLE_ROWS + 1)).filter_map(table_from).max()
}

/// Whether a spreadsheet would work the cell out. A number, a telephone number and a handle begin
/// with a sign too, so after those signs it takes a function or a link to another program.
pub(crate) fn is_formula(cell: &[u8]) -> bool {
    let cell = cell.trim_ascii();
    let Some((index, rest)) = SIGNS
        .iter()
        .enumerate()
        .find_map(|(index, sign)| Some((index, cell.strip_prefix(sign.as_bytes())?)))
    else {
        return false;
    };
    if index >= 2 {
        return calls_or_links(rest);
    }
    // Exports keep the zeros of a number with `="007"`.
    let is_literal = rest.starts_with(b"\"")
        && rest.after(1).iter().position(|byte| *byte == b'"') == rest.len().checked_sub(2);
    let is_drawing = matches!(rest.first(), Some(b'=' | b'>')) && !calls_or_links(rest);
    !is_literal && !is_drawing && rest.iter().any(u8::is_ascii_alphanumeric)
}

fn calls_or_links(text: &[u8]) -> bool {
    let is_call = |before: &[u8]| {
        let name_bytes = before
            .trim_ascii_end()
            .iter()
            .rev()
            .take_while(|byte| byte.is_ascii_alphanumeric())
            .count();
        let (earlier, name) =
            before.trim_ascii_end().split_at(before.trim_ascii_end().len() - name_bytes);
        // In words, as in "- two file(s)" and "-see (below)", the bracket follows a space or another word.
        let is_in_words = before.ends_with(b" ")
            || (earlier.ends_with(b" ")
                && earlier.trim_ascii_end().last().is_some_and(u8::is_ascii_alphabetic));
        REACHING_FUNCTIONS.iter().any(|known| name.eq_ignore_ascii_case(known.as_bytes()))
            || (name.first().is_some_and(u8::is_ascii_alphabetic) && !is_in_words)
    };
    let link_end = memchr::memrchr(b'!', text).unwrap_or(0);
    text.up_to(link_end).iter().any(|byte| b"|[".contains(byte))
        || text.holds(b"'!")
        || memchr::memchr_iter(b'(', text).any(|at| is_call(text.up_to(at)))
}

/// True of every stretch of text in which [`is_formula`] could find one, wherever it was cut out.
pub(super) fn may_hold_formula(text: &[u8]) -> bool {
    text.up_to(4).eq_ignore_ascii_case(b"sep=")
        || text.split_inclusive(|byte| b"\r\n".contains(byte)).any(|line| {
            let begins_cell = |at: &usize| {
                line.up_to(*at)
                    .iter()
                    .rfind(|byte| !b" \x0c".contains(byte))
                    .is_none_or(|byte| b",;\t\"".contains(byte))
            };
            let mut signs =
                (0..line.len()).filter(|at| b"=+-@\xef".contains(&line[*at])).filter(begins_cell);
            let Some(first) = signs.next() else { return false };
            let is_open = line.contains(&b'"') || !line.ends_with(b"\n") && !line.ends_with(b"\r");
            is_open
                || calls_or_links(line.after(first))
                || [first].into_iter().chain(signs).any(|at| !b"+-@".contains(&line[at]))
        })
}

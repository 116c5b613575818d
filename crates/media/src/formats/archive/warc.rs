//! Web archives. libarchive passes over most kinds of record without a word, so each is cut out here.

use memchr::memmem::find;

use crate::bytes::Fields;
use crate::sink::{ReadError, ReadResult, Sink};

pub(crate) fn read(sink: &mut Sink, mut rest: &[u8]) -> ReadResult {
    while !rest.is_empty() {
        let (head, after) = split_head(rest);
        let length = field(head, "content-length").and_then(|digits| digits.parse().ok());
        let block = length.and_then(|length| after.span(0, length));
        let block =
            block.ok_or(ReadError::undecodable("the web archive is cut short or damaged"))?;
        rest = after.after(block.len()).trim_ascii_start();
        let is_http =
            field(head, "content-type").is_some_and(|kind| kind.starts_with("application/http"));
        let (http_head, body) = if is_http { split_head(block) } else { (&[][..], block) };
        let is_chunked = field(http_head, "transfer-encoding").is_some();
        let joined = is_chunked.then(|| join_chunks(body)).flatten();
        let name = field(head, "warc-target-uri").unwrap_or("record");
        sink.add_member(name, joined.as_deref().unwrap_or(body))?;
    }
    Ok(())
}

fn split_head(message: &[u8]) -> (&[u8], &[u8]) {
    message.split_at(find(message, b"\r\n\r\n").map_or(0, |end| end + 4))
}

fn field<'a>(head: &'a [u8], name: &str) -> Option<&'a str> {
    let lines = head.split(|byte| *byte == b'\n').filter_map(|line| str::from_utf8(line).ok());
    let mut fields = lines.filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
}

/// `None` if the body has no chunks after all. Some crawlers join them and leave the header in.
fn join_chunks(mut body: &[u8]) -> Option<Vec<u8>> {
    let mut joined = Vec::new();
    while let Some(line) = find(body, b"\r\n").and_then(|end| body.split_off(..end + 2)) {
        let digits = str::from_utf8(line).ok()?.split(';').next()?.trim();
        match usize::from_str_radix(digits, 16).ok()? {
            0 => break,
            length => {
                joined.extend(body.up_to(length));
                body = body.after(length.saturating_add(2));
            }
        }
    }
    (!joined.is_empty()).then_some(joined)
}

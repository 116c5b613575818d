//! Writing a multipart form afresh, as a browser would have written it.
//!
//! Servers disagree about any other way, and one of them could find a file where Cordon found none.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::LazyLock;

use actix_web::dev::Payload;
use bytes::Bytes;
use cordon_actors::random_id_bits;
use cordon_domain::published_type;
use futures_util::{Stream, TryStreamExt, stream};
use memchr::memmem;
use regex::bytes::Regex;

use super::text::{is_json, is_json_type, pattern, require_plain_charset};
use super::{Inspection, Refusal, essence, payload};
use crate::http::multipart::head::{header_values, parameter};
use crate::http::multipart::{Form, Part};

const MAX_PARTS: usize = 10_000;

static BOUNDARY: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)[;,\s]boundary[\s*\d]*="));
static BROWSERS_TYPE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^multipart/form-data; ?boundary=[\w.+-]+$"));
static BROWSERS_FILE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"^form-data; name="[^"\\=]*"; filename="[^"\\]+"$"#));
static PARAMETER: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i);\s*((?:file)?name[*\d]*)\s*="));
static FILE_NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)filename[\s*\d]*="));

/// All that goes on of a part's headers. A name keeps its bytes, whatever their encoding.
struct Head {
    name: Vec<u8>,
    file_name: Option<Vec<u8>>,
    content_type: Option<Vec<u8>>,
}

impl Inspection<'_> {
    /// Gives the new `Content-Type`.
    pub(super) async fn check_multipart(
        &mut self,
        content_type: &[u8],
        body: Payload,
    ) -> Result<String, Refusal> {
        if BOUNDARY.find_iter(content_type).count() > 1 {
            return Err(ambiguous("it has more than one boundary"));
        }
        let old_boundary = parameter(content_type, "boundary").unwrap_or_default();
        let (body, delimiters) = counting(body, [b"--", &old_boundary[..]].concat());
        let mut form = Form::new(content_type, body, MAX_PARTS)?;
        let (boundary, mut parts) = (format!("cordon{:032x}", random_id_bits()), 0);
        while let Some(part) = form.next_part().await? {
            self.reserve(part.head.lines.len() + boundary.len())?;
            self.checked.add_text(format!("--{boundary}").into());
            self.check_part(part).await?;
            self.checked.add_text("\r\n".into());
            parts += 1;
        }
        self.checked.add_text(format!("--{boundary}--\r\n").into());
        self.checked.is_changed |=
            delimiters.get() != parts + 1 || !BROWSERS_TYPE.is_match(content_type);
        Ok(format!("multipart/form-data; boundary={boundary}"))
    }

    async fn check_part(&mut self, part: Part) -> Result<(), Refusal> {
        let (mut head, lines) = (Head::of(&part)?, part.head.lines.clone());
        let Some(name) = part.file_name().filter(|name| !name.is_empty()).map(String::from) else {
            let value = self.read_text(chunks(part)).await?;
            let value = self.check_nameless(&mut head, value).await?;
            self.add_head(&head, &lines);
            return self.add_field(&head.name, value).await;
        };
        let file = self.scan(Some(&name), chunks(part)).await?;
        if file.is_copy {
            head.retype(&file.info.media_type);
            if let Some(new_name) = file.info.name.as_ref().filter(|new| **new != name) {
                head.file_name = Some(new_name.as_bytes().into());
            }
        }
        self.add_head(&head, &lines);
        self.checked.add_file(file);
        Ok(())
    }

    /// Some servers take a part for a file if it has a type, though it has no file name.
    async fn check_nameless(
        &mut self,
        head: &mut Head,
        value: Vec<u8>,
    ) -> Result<Vec<u8>, Refusal> {
        require_plain_charset(head.content_type.as_deref().unwrap_or_default())?;
        let is_text = head.file_name.is_none() && !value.contains(&0);
        match head.content_type.as_deref().map(essence).as_deref() {
            // A browser sends this for a file input that was left empty.
            _ if value.is_empty() => {}
            None if is_text => {}
            Some("text/plain") if is_text && str::from_utf8(&value).is_ok() => {
                head.content_type = None
            }
            Some(kind) if is_text && is_json_type(kind) && is_json(&value) => {}
            _ => {
                if let Some((copy, media_type)) = self.scan_bytes(&value).await? {
                    head.retype(&media_type);
                    return Ok(copy);
                }
            }
        }
        Ok(value)
    }

    fn add_head(&mut self, head: &Head, as_sent: &[u8]) {
        let lines = head.lines();
        self.checked.is_changed |= !lines.eq_ignore_ascii_case(as_sent);
        self.checked.add_text([&lines[..], b"\r\n"].concat());
    }
}

impl Head {
    fn of(part: &Part) -> Result<Self, Refusal> {
        let only = |name: &str| {
            let mut values = header_values(&part.head.lines, name);
            match values.pop() {
                Some(_) if !values.is_empty() => {
                    Err(ambiguous(&format!("a part has {name} twice")))
                }
                Some(value)
                    if value.iter().any(|byte| byte.is_ascii_control() && *byte != b'\t') =>
                {
                    Err(ambiguous(&format!("a part's {name} has a control character")))
                }
                value => Ok(value),
            }
        };
        let disposition = only("Content-Disposition")?.unwrap_or_default();
        let (mut seen, is_plainly_a_file) = (Vec::new(), BROWSERS_FILE.is_match(&disposition));
        // A browser's file name may hold anything but a quote.
        for found in PARAMETER.captures_iter(&disposition).filter(|_| !is_plainly_a_file) {
            let key = found[1].to_ascii_lowercase();
            if seen.contains(&key) || !matches!(&key[..], b"name" | b"filename" | b"filename*") {
                return Err(ambiguous("a part has more than one name"));
            }
            seen.push(key);
        }
        let file_name = match parameter(&disposition, "filename*") {
            Some(_) => part.file_name().map(|name| name.as_bytes().to_vec()),
            None => parameter(&disposition, "filename"),
        };
        if file_name.is_none() && FILE_NAME.is_match(&disposition) {
            return Err(ambiguous("a part may or may not be a file"));
        }
        // Some servers would look for more files inside such a part.
        let content_type =
            only("Content-Type")?.map(|kind| match essence(&kind).starts_with("multipart/") {
                true => b"application/octet-stream".to_vec(),
                false => kind,
            });
        Ok(Self {
            name: parameter(&disposition, "name").unwrap_or_default(),
            file_name,
            content_type,
        })
    }

    fn retype(&mut self, detected: &str) {
        let claimed = String::from_utf8_lossy(self.content_type.as_deref().unwrap_or_default());
        self.content_type = Some(published_type(&claimed, detected).into());
    }

    fn lines(&self) -> Vec<u8> {
        let mut lines =
            [b"\r\nContent-Disposition: form-data; name=", &quoted(&self.name)[..]].concat();
        if let Some(name) = &self.file_name {
            lines.extend([b"; filename=", &quoted(name)[..]].concat());
        }
        if let Some(kind) = &self.content_type {
            lines.extend([b"\r\nContent-Type: ", &kind[..]].concat());
        }
        lines.extend(b"\r\n");
        lines
    }
}

fn quoted(value: &[u8]) -> Vec<u8> {
    let escaped = value.iter().flat_map(|byte| match byte {
        b'"' => &b"%22"[..],
        b'\\' => br"\\",
        other => std::slice::from_ref(other),
    });
    b"\"".iter().chain(escaped).chain(b"\"").copied().collect()
}

fn chunks(part: Part) -> impl Stream<Item = Result<Bytes, Refusal>> {
    stream::try_unfold(part, async |mut part| {
        Ok(part.next_chunk().await?.map(|chunk| (chunk, part)))
    })
}

/// Counts a delimiter wherever it stands. One inside a part may end that part for another parser.
fn counting(body: Payload, delimiter: Vec<u8>) -> (Payload, Rc<Cell<usize>>) {
    let (total, mut tail) = (Rc::new(Cell::new(0)), Vec::new());
    let counter = total.clone();
    let count = move |chunk: &Bytes| {
        tail.extend_from_slice(chunk);
        counter.update(|count| count + memmem::find_iter(&tail, &delimiter).count());
        tail.drain(..tail.len().saturating_sub(delimiter.len() - 1));
    };
    (payload(body.inspect_ok(count)), total)
}

fn ambiguous(cause: &str) -> Refusal {
    Refusal::malformed(format!("Ambiguous multipart body: {cause}."))
}

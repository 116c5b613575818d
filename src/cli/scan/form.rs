//! One file as a multipart body, streamed from disk.

use std::fs::{File, Metadata};
use std::io::{self, Cursor, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cordon_actors::random_id_bits;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use rustix::fs::{Mode, OFlags};

/// What would end the quoted name, or its header.
const UNQUOTABLE: &AsciiSet = &CONTROLS.add(b'"').add(b'\\');

pub struct Form<'a> {
    pub content_type: String,
    pub length_bytes: u64,
    /// Set when the fault was the file's, rather than the connection's.
    pub file_error: Option<io::Error>,
    head: Cursor<String>,
    file: io::Take<File>,
    as_opened: Metadata,
    tail: Cursor<String>,
    on_read: &'a dyn Fn(u64),
}

pub fn random_token() -> String {
    format!("{:032x}", random_id_bits())
}

impl<'a> Form<'a> {
    /// `on_read` is told how much of the file has been read so far.
    pub fn open(
        path: &Path,
        fields: &[(&str, String)],
        on_read: &'a dyn Fn(u64),
    ) -> io::Result<Self> {
        // Without NONBLOCK, a file that has been swapped for a pipe would hang here.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
        let as_opened = file.metadata()?;
        if !as_opened.is_file() {
            return Err(io::Error::other("it is no longer a file"));
        }
        let boundary = random_token();
        let part = format!("--{boundary}\r\nContent-Disposition: form-data; name=");
        let name = quotable(&path.file_name().unwrap_or_default().to_string_lossy());
        let fields =
            fields.iter().map(|(field, value)| format!("{part}\"{field}\"\r\n\r\n{value}\r\n"));
        let head: String =
            fields.chain([format!("{part}\"file\"; filename=\"{name}\"\r\n\r\n")]).collect();
        let tail = format!("\r\n--{boundary}--\r\n");
        Ok(Self {
            content_type: format!("multipart/form-data; boundary={boundary}"),
            length_bytes: (head.len() + tail.len()) as u64 + as_opened.len(),
            file_error: None,
            head: Cursor::new(head),
            file: file.take(as_opened.len()),
            as_opened,
            tail: Cursor::new(tail),
            on_read,
        })
    }

    /// A verdict on a part of a file, or on a mix of two versions, must not pass for the file's.
    fn read_file(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let amount = self.file.read(buffer)?;
        (self.on_read)(self.as_opened.len() - self.file.limit());
        if amount > 0 {
            return Ok(amount);
        }
        let version = |file: &Metadata| (file.len(), file.mtime(), file.mtime_nsec());
        let is_whole = self.file.limit() == 0
            && self.file.get_mut().read(&mut [0])? == 0
            && version(&self.file.get_ref().metadata()?) == version(&self.as_opened);
        if is_whole { Ok(0) } else { Err(io::Error::other("it changed while it was being read")) }
    }
}

impl Read for Form<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let amount = self.head.read(buffer)?;
        if amount > 0 || buffer.is_empty() {
            return Ok(amount);
        }
        match if self.tail.position() == 0 { self.read_file(buffer) } else { Ok(0) } {
            Ok(0) => self.tail.read(buffer),
            Ok(amount) => Ok(amount),
            Err(error) => Err(self.file_error.insert(error).kind().into()),
        }
    }
}

/// Letters outside ASCII stay as they are, as browsers send them.
fn quotable(name: &str) -> String {
    let escape = |letter: char| match letter.is_ascii() {
        true => utf8_percent_encode(letter.encode_utf8(&mut [0; 4]), UNQUOTABLE).to_string(),
        false => letter.to_string(),
    };
    name.chars().map(escape).collect()
}

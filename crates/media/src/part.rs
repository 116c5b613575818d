//! What the walk knows of each part.

use cordon_domain::Part;
use serde::{Deserialize, Serialize};

/// What a part of some type can hold.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PartKind {
    /// An archive whose members all lie in it byte for byte.
    Tar,
    /// Any other file that is nothing but its members, such as a zip or a mail.
    Archive,
    /// It has content of its own, and can hold files or pictures too.
    Document,
    /// A picture or a video.
    Picture,
    /// Text, a program or an unknown type.
    #[default]
    Other,
}

/// How a part is stored in the one around it. Only the plainest form of each container has a
/// name, because other programs can be relied on to unpack no more than that.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Packing {
    /// A member in this compression method, which the zip's last directory lists at its true
    /// offset. Its two headers agree, and are not Zip64.
    Zip(u16),
    /// A regular file that comes before the tar's closing blocks, and is not sparse.
    Tar,
    Gzip,
    /// A whole stream of a compound file.
    CompoundStream,
    /// The text of a mail, as opposed to an attachment.
    MailBody,
    #[default]
    Other,
}

/// Where a part's bytes are.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Extent {
    /// Whether they are in the scratch file of unpacked parts, or else in the upload.
    pub is_unpacked: bool,
    pub start: u64,
    pub length: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct WalkedPart {
    /// What a report shows of it.
    pub facts: Part,
    pub kind: PartKind,
    pub packing: Packing,
    /// About how much memory it takes to decode in one piece, without the parts inside it.
    pub memory_bytes: u64,
    /// Whether it, or something inside it, unpacks to more than `max_expanded_bytes`.
    pub exceeds_limit: bool,
    pub(crate) extent: Extent,
}

impl WalkedPart {
    /// How many of its bytes the walk got.
    pub fn available_bytes(&self) -> u64 {
        self.extent.length
    }
}

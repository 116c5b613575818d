//! A delivered picture, the shape it is asked for in, and where it was found.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The size in which pictures are delivered, and how they are brought to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PictureShape {
    pub width: u32,
    pub height: u32,
    pub resize: Resize,
}

/// All three use antialiased bilinear scaling.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Resize {
    /// The whole picture, whatever its proportions.
    Stretch,
    /// Stretched to this size, of which the middle is kept.
    StretchThenCentreCrop { width: u32, height: u32 },
    /// Scaled in proportion until its shorter side has this length; the middle is kept.
    ShortSideThenCentreCrop { short_side: u32 },
}

/// Where in a file something was found. All `None` means the file itself.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// The path through the containers, joined by `/`. A long one loses its beginning.
    pub member: Option<String>,
    /// Counted from 1.
    pub page: Option<u32>,
    /// Counted from 1.
    pub frame: Option<u32>,
    pub second: Option<f64>,
}

impl Place {
    /// The longest `member`, in bytes.
    pub const MAX_MEMBER_BYTES: usize = 200;
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.member {
            Some(member) => write!(out, "\"{member}\"")?,
            None => out.write_str("the file")?,
        }
        if let Some(page) = self.page {
            write!(out, ", page {page}")?;
        }
        if let Some(frame) = self.frame {
            write!(out, ", frame {frame}")?;
        }
        if let Some(second) = self.second {
            write!(out, ", at {second:.1} s")?;
        }
        Ok(())
    }
}

/// One picture, upright and flattened onto white.
#[derive(Debug, Clone, PartialEq)]
pub struct Picture {
    /// Rows of 8-bit red, green and blue, in the size of the [`PictureShape`] asked for.
    pub rgb: Vec<u8>,
    pub place: Place,
}

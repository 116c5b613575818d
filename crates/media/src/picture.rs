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

impl PictureShape {
    const MAX_SIDE: u32 = 4096;

    /// Refuses an empty or huge shape, and a crop larger than what it is cut from.
    pub fn validate(&self) -> Result<(), String> {
        let (width, height) = self.least_source_size();
        if (1..=width).contains(&self.width)
            && (1..=height).contains(&self.height)
            && width.max(height) <= Self::MAX_SIDE
        {
            return Ok(());
        }
        Err(format!(
            "pictures of {} × {} cannot be cut from {width} × {height} (sides run from 1 to {})",
            self.width,
            self.height,
            Self::MAX_SIDE
        ))
    }

    pub fn rgb_bytes(&self) -> usize {
        self.width as usize * self.height as usize * 3
    }

    /// The smallest picture that need not be enlarged.
    pub(crate) fn least_source_size(&self) -> (u32, u32) {
        match self.resize {
            Resize::Stretch => (self.width, self.height),
            Resize::StretchThenCentreCrop { width, height } => (width, height),
            Resize::ShortSideThenCentreCrop { short_side } => (short_side, short_side),
        }
    }

    pub(crate) fn transposed(&self) -> Self {
        let resize = match self.resize {
            Resize::StretchThenCentreCrop { width, height } => {
                Resize::StretchThenCentreCrop { width: height, height: width }
            }
            symmetric => symmetric,
        };
        Self { width: self.height, height: self.width, resize }
    }
}

/// What a walk for pictures is to deliver.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Search {
    pub shape: PictureShape,
    /// Parts of each large picture too.
    pub tiles: bool,
    /// [`Sighting::hashes`] for every picture. Otherwise only the file's own first one has them.
    pub hashes: bool,
    /// For a person: no closer looks, and a video's frames keep their proportions.
    pub is_preview: bool,
}

impl From<&PictureShape> for Search {
    fn from(shape: &PictureShape) -> Self {
        Self { shape: *shape, tiles: false, hashes: false, is_preview: false }
    }
}

/// Tells apart the pictures that share a place, such as a page.
#[derive(Default)]
pub struct Ordinals(Option<(Place, u32)>);

impl Ordinals {
    /// How many came before this one there.
    pub fn next(&mut self, place: &Place) -> u32 {
        let last = self.0.take().filter(|(last, _)| last == place);
        self.0.insert((place.clone(), last.map_or(0, |(_, count)| count + 1))).1
    }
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

/// One appearance of a picture in a file.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    pub place: Place,
    pub doubt: Doubt,
    /// It is a closer look at the picture before it: without its border, or a piece of a strip.
    pub is_detail: bool,
    /// It is a detail that [`Search::tiles`] asked for.
    pub is_tile: bool,
    /// Width over height, if it was stretched.
    pub aspect: Option<f32>,
    /// Its PDQ hash, most significant word first: as it is stored, and then turned and mirrored.
    pub hashes: Option<[[u64; 4]; 8]>,
}

/// How far a classifier's word on a picture can be taken.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Doubt {
    #[default]
    None,
    /// One of a video's hundreds of moving frames, some of which fool it by chance.
    Alone,
    /// Classifiers guess on it: it is a thumbnail, nearly black, or a glimpse between two samples.
    Always,
}

/// One picture, upright and flattened onto white.
#[derive(Debug, Clone, PartialEq)]
pub struct Picture {
    /// Rows of 8-bit red, green and blue, in the size of the [`PictureShape`] asked for. Empty
    /// for a copy.
    pub rgb: Vec<u8>,
    /// The earlier picture that this one repeats. They are counted from 0, without copies and details.
    pub copy_of: Option<u32>,
    pub sighting: Sighting,
}

//! A delivered picture, the shape it is asked for in, and where it was found.

use cordon_domain::{Location, Region};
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

/// How a walk is to deliver pictures.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct PictureOptions {
    pub shape: PictureShape,
    /// Whether pieces of each large picture are delivered too.
    pub tiles: bool,
    /// Whether every picture has [`PictureInfo::hashes`]. Otherwise only the file's own first one has.
    pub hashes: bool,
    /// Whether the pictures are for a person. Then none is cropped, and frames keep their proportions.
    pub is_preview: bool,
}

impl From<PictureShape> for PictureOptions {
    fn from(shape: PictureShape) -> Self {
        Self { shape, tiles: false, hashes: false, is_preview: false }
    }
}

/// Numbers the pictures that share a location, such as a page.
#[derive(Default)]
pub struct Ordinals(Option<Location>);

impl Ordinals {
    /// The next picture's location, with its `ordinal`.
    pub fn number(&mut self, location: &Location) -> Location {
        let last = self
            .0
            .take()
            .filter(|last| *last == Location { ordinal: last.ordinal, ..location.clone() });
        let ordinal = last.map_or(0, |last| last.ordinal + 1);
        self.0.insert(Location { ordinal, ..location.clone() }).clone()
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

/// One appearance of a picture in a file.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PictureInfo {
    /// The index of the part that shows it.
    pub part: usize,
    pub location: Location,
    pub reliability: Reliability,
    /// Whether it is cropped from the picture before it: to leave out a border, to cut up a strip, or
    /// because it was pasted in. Only a pasted one has a region in its location.
    pub is_detail: bool,
    /// Whether it is a detail that [`PictureOptions::tiles`] asked for.
    pub is_tile: bool,
    /// What it shows of the picture in the file, if that was stretched.
    pub shown: Option<Region>,
    /// Its PDQ hash, most significant word first: as it is stored, and then turned and mirrored.
    pub hashes: Option<[[u64; 4]; 8]>,
}

/// How far a classifier's score for a picture can be trusted. The best comes first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reliability {
    #[default]
    Reliable,
    /// It is one of a video's hundreds of moving frames, some of which fool a classifier by chance.
    NeedsSecondFrame,
    /// Classifiers guess on it: it is a thumbnail, nearly black, or a moving frame between two samples.
    Unreliable,
}

/// One picture, upright and flattened onto white.
#[derive(Debug, Clone, PartialEq)]
pub struct Picture {
    /// Rows of 8-bit red, green and blue, in the size of the [`PictureShape`] asked for. Empty
    /// for a copy.
    pub rgb: Vec<u8>,
    /// The earlier picture that this one repeats. They are counted from 0, without copies and details.
    pub copy_of: Option<u32>,
    pub info: PictureInfo,
}

//! An opaque RGB picture of any size.

use image::DynamicImage;

use super::View;
use crate::bytes::Fields;
use crate::read_error::{ReadError, ReadResult};

const WHITE: u8 = 255;
/// Behind a picture that white would hide. Black would make the classifier misfire.
const DARK_GREY: u8 = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Channels {
    Grey,
    GreyAlpha,
    Rgb,
    Rgba,
    Cmyk,
    /// As JPEG stores it: 255 means no ink.
    InvertedCmyk,
}

impl Channels {
    pub fn count(self) -> usize {
        match self {
            Self::Grey => 1,
            Self::GreyAlpha => 2,
            Self::Rgb => 3,
            Self::Rgba | Self::Cmyk | Self::InvertedCmyk => 4,
        }
    }
}

/// Rows of interleaved 8-bit samples, as a decoder gives them.
pub(crate) struct Pixels {
    pub width: u32,
    pub height: u32,
    pub channels: Channels,
    pub samples: Vec<u8>,
}

pub(crate) struct Raster {
    pub width: u32,
    pub height: u32,
    pub rgb: Vec<u8>,
    /// The picture's own width and height, which a decoder may have scaled down.
    pub full_size: (u32, u32),
}

impl Raster {
    pub fn whole(&self) -> View {
        View { left: 0, top: 0, width: self.width, height: self.height }
    }

    pub fn pixel(&self, x: u32, y: u32) -> [u8; 3] {
        self.rgb.array(3 * (y as usize * self.width as usize + x as usize)).unwrap_or_default()
    }

    /// Takes rows of interleaved 8-bit samples.
    pub fn new(
        width: u32,
        height: u32,
        channels: Channels,
        mut samples: Vec<u8>,
    ) -> ReadResult<Self> {
        let needed = (width as usize * height as usize).saturating_mul(channels.count());
        if needed == 0 || samples.len() < needed {
            return Err(ReadError::undecodable("the picture has fewer pixels than it states"));
        }
        samples.truncate(needed);
        let rgb = match channels {
            Channels::Rgb => samples,
            Channels::Grey => convert(samples, |[grey]| [grey; 3]),
            Channels::GreyAlpha => flatten(samples, |[grey, alpha]| ([grey; 3], alpha)),
            Channels::Rgba => flatten(samples, |[r, g, b, alpha]| ([r, g, b], alpha)),
            Channels::Cmyk => convert(samples, |[c, m, y, k]| [c, m, y].map(|ink| times(!ink, !k))),
            Channels::InvertedCmyk => {
                convert(samples, |[c, m, y, k]| [c, m, y].map(|ink| times(ink, k)))
            }
        };
        Ok(Self { width, height, rgb, full_size: (width, height) })
    }
}

impl From<DynamicImage> for Pixels {
    fn from(image: DynamicImage) -> Self {
        let (width, height) = (image.width(), image.height());
        match image.color().has_alpha() {
            true => Self {
                width,
                height,
                channels: Channels::Rgba,
                samples: image.into_rgba8().into_raw(),
            },
            false => Self {
                width,
                height,
                channels: Channels::Rgb,
                samples: image.into_rgb8().into_raw(),
            },
        }
    }
}

impl Pixels {
    pub fn into_raster(self) -> ReadResult<Raster> {
        Raster::new(self.width, self.height, self.channels, self.samples)
    }
}

/// In place, since a large picture must not be held twice.
fn convert<const N: usize>(mut samples: Vec<u8>, to_rgb: impl Fn([u8; N]) -> [u8; 3]) -> Vec<u8> {
    let pixels = samples.len() / N;
    samples.resize(pixels * N.max(3), 0);
    for step in 0..pixels {
        // Pixels that grow go last first, so that none is overwritten before it is read.
        let at = if N < 3 { pixels - 1 - step } else { step };
        let rgb = to_rgb(samples.as_chunks().0[at]);
        samples.as_chunks_mut().0[at] = rgb;
    }
    samples.truncate(pixels * 3);
    samples
}

/// Onto white, as most pages show it. A white picture drawn in its alpha channel appears only on
/// a dark page, so it gets one.
fn flatten<const N: usize>(samples: Vec<u8>, split: impl Fn([u8; N]) -> ([u8; 3], u8)) -> Vec<u8> {
    let (mut seen_on_white, mut lost_on_white) = (0_u64, 0_u64);
    for pixel in samples.as_chunks().0 {
        let ([r, g, b], alpha) = split(*pixel);
        let is_seen = times(!r.min(g).min(b), alpha) > 8;
        seen_on_white += u64::from(is_seen);
        lost_on_white += u64::from(!is_seen && (16..240).contains(&alpha));
    }
    let backdrop = if lost_on_white > 20 * seen_on_white { DARK_GREY } else { WHITE };
    convert(samples, |pixel| match split(pixel) {
        (rgb, 255) => rgb,
        (rgb, alpha) => {
            rgb.map(|value| times(value, alpha).saturating_add(times(backdrop, !alpha)))
        }
    })
}

/// The product of two fractions of 255.
fn times(a: u8, b: u8) -> u8 {
    ((u32::from(a) * u32::from(b) + 127) / 255) as u8
}

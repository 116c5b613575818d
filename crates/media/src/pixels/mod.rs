//! From a decoder's samples to the picture that the server gets.

mod filter;
mod fit;
mod layout;
mod pdq;
mod raster;
mod sampling;
mod tiles;
mod views;

pub(crate) use self::filter::{PictureFilter, Prepared};
pub(crate) use self::fit::{Scaler, upright_region};
pub(crate) use self::layout::pasted_pictures;
pub(crate) use self::pdq::pdq;
pub(crate) use self::raster::{Channels, Pixels, Raster};
pub(crate) use self::sampling::{AnimationSampler, CUT, difference};
pub(crate) use self::tiles::tiles;
pub(crate) use self::views::{View, views};

//! From a decoder's samples to the picture that the server gets.

mod filter;
mod fit;
mod pdq;
mod raster;
mod tiles;
mod views;

pub(crate) use self::filter::{PictureFilter, Prepared};
pub(crate) use self::fit::{Scaler, swaps_sides};
pub(crate) use self::pdq::pdq;
pub(crate) use self::raster::{Channels, Pixels, Raster};
pub(crate) use self::tiles::tiles;
pub(crate) use self::views::{View, views};

//! From a decoder's samples to the picture that the server gets.

mod fit;
mod raster;
mod sieve;
mod views;

pub(crate) use self::fit::Fitter;
pub(crate) use self::raster::{Channels, Raster};
pub(crate) use self::sieve::{Sieve, Sifted};
pub(crate) use self::views::{View, views};

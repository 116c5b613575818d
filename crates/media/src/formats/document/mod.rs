//! Files that hold pictures and other files among their own content.

pub(crate) mod compound;
pub(crate) mod cover_art;
mod escapes;
pub(crate) mod inline;
pub(crate) mod mail;
pub(crate) mod matroska;
pub(crate) mod onenote;
pub(crate) mod pdf;
pub(crate) mod rtf;
pub(crate) mod signed;
pub(crate) mod tnef;

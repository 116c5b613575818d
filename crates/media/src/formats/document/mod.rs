//! Files that hold pictures and other files among their own content.

pub(super) mod compound;
pub(super) mod cover_art;
mod escapes;
pub(super) mod inline;
pub(super) mod mail;
pub(super) mod matroska;
pub(super) mod onenote;
pub(super) mod pdf;
pub(super) mod rtf;
pub(super) mod signed;
pub(super) mod tnef;

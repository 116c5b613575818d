//! Files that hold pictures and other files among their own content.

pub(super) mod compound;
pub(super) mod cover_art;
pub(super) mod mail;
pub(super) mod markup;
pub(super) mod pdf;

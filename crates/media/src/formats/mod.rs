//! One reader for each format. It gets bytes and a sink, and knows nothing of the walk around it.

pub(crate) mod active;
pub(crate) mod archive;
pub(crate) mod document;
pub(crate) mod picture;
pub(crate) mod video;

//! The engines, with real clamd, real freshclam and real weights.

#![allow(clippy::unwrap_used)]

mod bombs;
mod classifier;
mod diagnosis;
mod external_clamd;
mod manifests;
mod model_download;
mod own_clamd;
mod replies;
mod settings;
mod signature_changes;
mod support;
mod unpacked_by_clamav;
mod updates;
mod verdicts;

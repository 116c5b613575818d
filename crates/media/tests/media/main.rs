#![allow(clippy::unwrap_used)]

mod archives;
mod documents;
mod formats;
mod forms;
mod helper_output;
mod hidden_parts;
mod limits;
mod mutations;
mod processes;
mod sandbox;
mod sniffing;
mod stills;
mod support;
mod video;
mod views;

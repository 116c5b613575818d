#![allow(clippy::unwrap_used)]

mod archives;
mod documents;
mod formats;
mod forms;
mod helper_output;
mod limits;
mod mutations;
mod parts;
mod processes;
mod sandbox;
mod sniffing;
mod stills;
mod support;
mod video;
mod views;

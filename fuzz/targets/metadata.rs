#![no_main]
cordon_fuzz::parser!("metadata");

#![no_main]
cordon_fuzz::parser!("xz");

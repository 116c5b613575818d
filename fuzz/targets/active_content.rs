#![no_main]
cordon_fuzz::parser!("active_content");

#![no_main]
cordon_fuzz::parser!("warc");

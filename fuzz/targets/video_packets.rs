#![no_main]
cordon_fuzz::parser!("video_packets");

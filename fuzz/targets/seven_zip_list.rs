#![no_main]
cordon_fuzz::parser!("seven_zip_list");

//! Frames from a peer that has been admitted.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| ringfab_fuzz::hostile::frames(bytes));

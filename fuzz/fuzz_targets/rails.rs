//! The segments of a striped link.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| _ = ringfab_fuzz::rails::hostile::segments(bytes));

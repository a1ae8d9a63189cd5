//! The handshake, from either side.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| ringfab_fuzz::hostile::handshake(bytes));

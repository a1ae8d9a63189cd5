//! Two whole engines, with any calls and corrupted traffic.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| ringfab_fuzz::hostile::whole_engine(bytes));

//! A window and a ring pair that the peer scribbles on.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| ringfab_fuzz::memory::shared_memory(bytes));

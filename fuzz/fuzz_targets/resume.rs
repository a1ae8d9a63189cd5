//! The records of a resumable link, over any number of connections.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| ringfab_drivers::fuzz_resume(bytes));

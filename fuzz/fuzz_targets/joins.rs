//! The offer of wrappers in a greeting, and the messages of a join.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| ringfab_drivers::fuzz_joins(bytes));

//! The records of an encrypted link, with part of them overwritten.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| ringfab_drivers::fuzz_encrypt(bytes));

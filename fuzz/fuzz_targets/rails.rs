//! The segments of a striped link.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    ringfab_drivers::fuzz_rails(bytes);
});

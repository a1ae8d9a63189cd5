//! Tells Cortex-M from the other 32-bit Arm processors, for which stable Rust has no `cfg`.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(cortex_m)");
    let [target, features] = ["TARGET", "CARGO_CFG_TARGET_FEATURE"].map(|name| env::var(name).unwrap_or_default());
    // A target of the user's own may have any name, but needs a nightly compiler, which shows the feature.
    let is_named_so =
        ["thumbv6m", "thumbv7m", "thumbv7em", "thumbv8m", "thumbv8.1m"].iter().any(|it| target.starts_with(it));
    if is_named_so || features.split(',').any(|feature| feature == "mclass") {
        println!("cargo::rustc-cfg=cortex_m");
    }
}

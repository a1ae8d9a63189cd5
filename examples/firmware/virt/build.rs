//! Writes the linker script, which a program asks for with `-Tvirt.ld`.

use std::{env, fs, path::Path};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // On AArch64, QEMU keeps the first megabytes for the device tree.
    let start: u32 = if env::var("CARGO_CFG_TARGET_ARCH")? == "aarch64" { 0x4020_0000 } else { 0x8000_0000 };
    let out = env::var("OUT_DIR")?;
    fs::write(Path::new(&out).join("virt.ld"), format!("RAM_START = {start:#x};\n{}", include_str!("layout.ld")))?;
    println!("cargo::rustc-link-search={out}");
    println!("cargo::rerun-if-changed=layout.ld");
    Ok(())
}

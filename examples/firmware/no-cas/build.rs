//! Links with cortex-m-rt's script, which reads `memory.x`, or with our own for RISC-V.

fn main() {
    let is_arm = std::env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "arm");
    println!("cargo::rustc-link-search={}", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rustc-link-arg-bins=-T{}", if is_arm { "link.x" } else { "riscv.ld" });
    println!("cargo::rerun-if-changed=memory.x");
    println!("cargo::rerun-if-changed=riscv.ld");
}

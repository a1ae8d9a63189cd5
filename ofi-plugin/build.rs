//! libfabric unloads providers at exit, while threads and thread-local destructors may still need our code.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}

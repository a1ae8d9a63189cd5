//! Links with the board's script.

fn main() {
    println!("cargo::rustc-link-arg-bins=-Tvirt.ld");
}

//! Checks what the verbs driver declares against the installed C headers. Needs `cc` and libibverbs-dev.
#![allow(unsafe_code)]

mod layouts;
mod mlx5;

use std::path::{Path, PathBuf};
use std::process::Command;

/// Compiles a C program and returns its path. The compiler's complaints fail the test.
fn compile(name: &str, source: &str) -> PathBuf {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::write(program.with_extension("c"), source).unwrap();
    let output =
        Command::new("cc").args(["-Wall", "-Werror", "-o"]).args([&program, &program.with_extension("c")]).output();
    let output = output.expect("a C compiler must be installed");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    program
}

//! The `ringfab` program.

fn main() {}

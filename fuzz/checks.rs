//! The checks that the fuzz targets share with the seeded tests.

#[path = "../providers/tests/engine/hostile/mod.rs"]
pub mod hostile;
#[path = "../drivers/tests/hostile/mod.rs"]
pub mod memory;
#[path = "../providers/tests/engine/sim/mod.rs"]
mod sim;

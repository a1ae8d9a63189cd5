//! Engines on a simulated network.

mod bad_input;
mod brief;
mod direct_sends;
mod elastic;
mod hostile;
mod mapped;
mod model;
mod namesakes;
mod seeds;
mod sim;
mod smoke;
mod trouble;
mod write_runs;

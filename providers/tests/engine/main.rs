//! Engines on a simulated network.

mod model;
mod seeds;
mod sim;
mod smoke;

//! Engines on a simulated network.

mod sim;
mod smoke;

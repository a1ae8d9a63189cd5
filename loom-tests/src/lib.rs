//! Loom models of the core.

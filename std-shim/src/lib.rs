//! The Linux shim.

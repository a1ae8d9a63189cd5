//! The Linux side of the ringfab core.

pub mod sys;

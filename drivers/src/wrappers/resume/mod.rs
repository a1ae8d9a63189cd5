//! A link that outlives its connections.

#![allow(dead_code, unused_imports)]

mod link;
mod redial;

pub(crate) use link::{Resumable, Terms};
pub(crate) use redial::{Redial, Redialled};

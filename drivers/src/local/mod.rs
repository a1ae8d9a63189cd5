//! Links that stay within one process.

mod link;
mod listener;
mod to_self;

pub(crate) use link::LocalLink;
pub(crate) use listener::Listener;
pub(crate) use to_self::SelfLink;

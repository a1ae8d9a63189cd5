//! ringfab as a libfabric provider: libfabric's C interface translated to [`ringfab::raw`], and nothing more.
//!
//! libfabric loads the library and calls `fi_prov_ini`. Every later call jumps through the table of
//! an object, and each kind of object has a module here.

mod abi;
mod alias;
mod boundary;
mod counter;
mod domain;
mod endpoint;
mod errors;
mod event_queue;
mod fabric;
mod info;
mod libfabric;
mod listener;
mod post;
mod provider;
mod queue;
mod region;
mod request;
mod sets;
mod sockaddr;
mod user_ids;
mod vector;

const _: () = assert!(size_of::<usize>() == 8, "the caller's pointers are passed on as 64-bit contexts");

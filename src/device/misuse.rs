//! What safe firmware must not be able to write. The first example makes the same calls in the right way.
//!
//! ```
//! use ringfab::device::{Addr, Endpoint, Request, link::Network};
//!
//! fn case<N: Network>(endpoint: &mut Endpoint<N, 1, 5, 4>, buffer: &'static mut [u8]) {
//!     buffer[0] = 1;
//!     let _ = endpoint.receive(Request::new(Addr::ANY), buffer);
//!     endpoint.pending_buffer(0).unwrap()[0] = 1;
//!     endpoint.poll();
//! }
//! fn open<N: Network>(place: &mut core::mem::MaybeUninit<Endpoint<N, 1, 5, 4>>, network: N, port: N::Port) {
//!     Endpoint::open(place, network, port).unwrap().poll();
//! }
//! ```
//!
//! A buffer that can go away is never lent, so forgetting the endpoint does no harm:
//! ```compile_fail,E0521
//! use ringfab::device::{Addr, Endpoint, Request, link::Network};
//!
//! fn case<N: Network>(endpoint: &mut Endpoint<N, 1, 5, 4>, buffer: &mut [u8]) {
//!     let _ = endpoint.receive(Request::new(Addr::ANY), buffer);
//! }
//! ```
//!
//! A buffer that was lent is reached only through the endpoint, and only while that stands still:
//! ```compile_fail,E0506
//! use ringfab::device::{Addr, Endpoint, Request, link::Network};
//!
//! fn case<N: Network>(endpoint: &mut Endpoint<N, 1, 5, 4>, buffer: &'static mut [u8]) {
//!     let _ = endpoint.receive(Request::new(Addr::ANY), buffer);
//!     buffer[0] = 1;
//! }
//! ```
//! ```compile_fail,E0499
//! use ringfab::device::{Endpoint, link::Network};
//!
//! fn case<N: Network>(endpoint: &mut Endpoint<N, 1, 5, 4>) {
//!     let buffer = endpoint.pending_buffer(0).unwrap();
//!     endpoint.poll();
//!     buffer[0] = 1;
//! }
//! ```
//!
//! An endpoint does not outlive its place:
//! ```compile_fail,E0597
//! use ringfab::device::{Endpoint, link::Network};
//!
//! fn open<N: Network>(network: N, port: N::Port) {
//!     let endpoint = {
//!         let mut place = core::mem::MaybeUninit::<Endpoint<N, 1, 5, 4>>::uninit();
//!         Endpoint::open(&mut place, network, port).unwrap()
//!     };
//!     endpoint.poll();
//! }
//! ```

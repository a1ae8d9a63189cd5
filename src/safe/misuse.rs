//! What safe code must not be able to write. Each case differs from one that compiles in one line.
//!
//! A buffer cannot be touched while an operation holds it:
//! ```
//! fn case(endpoint: &ringfab::Endpoint, mut buffer: ringfab::Buffer) {
//!     buffer[0] = 1;
//!     std::mem::forget(endpoint.receive(buffer).into_future());
//! }
//! ```
//! ```compile_fail,E0382
//! fn case(endpoint: &ringfab::Endpoint, mut buffer: ringfab::Buffer) {
//!     std::mem::forget(endpoint.receive(buffer).into_future());
//!     buffer[0] = 1;
//! }
//! ```
//!
//! A slice is borrowed until the wait is over, and its operation can only be waited for:
//! ```
//! fn case(endpoint: &ringfab::Endpoint, mut words: Vec<u32>) -> ringfab::Completion {
//!     let operation = endpoint.receive_slice(&mut words);
//!     let completion = operation.wait(ringfab::Deadline::Never).unwrap();
//!     drop(words);
//!     completion
//! }
//! ```
//! ```compile_fail,E0505
//! fn case(endpoint: &ringfab::Endpoint, mut words: Vec<u32>) {
//!     let operation = endpoint.receive_slice(&mut words);
//!     drop(words);
//!     let _ = operation.wait(ringfab::Deadline::Never);
//! }
//! ```
//! ```compile_fail,E0502
//! fn case(endpoint: &ringfab::Endpoint, mut words: Vec<u32>) {
//!     let operation = endpoint.send_slice(ringfab::Addr::ANY, &words);
//!     words.clear();
//!     let _ = operation.wait(ringfab::Deadline::Never);
//! }
//! ```
//! ```compile_fail,E0277
//! async fn case(endpoint: &ringfab::Endpoint, words: &mut [u32]) {
//!     let _ = endpoint.receive_slice(words).await;
//! }
//! ```
//! ```compile_fail,E0599
//! fn case(endpoint: &ringfab::Endpoint, words: &[u32]) {
//!     let _ = endpoint.send_slice(ringfab::Addr::ANY, words).try_post(0);
//! }
//! ```
//! ```compile_fail,E0308
//! fn case(endpoint: &ringfab::Endpoint, words: &[u32]) {
//!     let _ = endpoint.receive_slice(words).wait(ringfab::Deadline::Never);
//! }
//! ```
//!
//! No other operation can borrow the memory that it writes:
//! ```compile_fail,E0277
//! fn case(endpoint: &ringfab::Endpoint, bytes: &mut [u8]) {
//!     let _ = endpoint.receive(bytes).try_post(0);
//! }
//! ```
//!
//! An owner has moved into its buffer, and cannot itself borrow:
//! ```
//! fn case(endpoint: &ringfab::Endpoint, floats: Vec<f32>, bytes: &'static [u8]) {
//!     let _ = floats[0];
//!     let _ = endpoint.receive(ringfab::Buffer::from_owner(floats)).try_post(0);
//!     let _ = ringfab::Buffer::from_owner(bytes);
//! }
//! ```
//! ```compile_fail,E0382
//! fn case(endpoint: &ringfab::Endpoint, floats: Vec<f32>) {
//!     let _ = endpoint.receive(ringfab::Buffer::from_owner(floats)).try_post(0);
//!     let _ = floats[0];
//! }
//! ```
//! ```compile_fail,E0521
//! fn case(bytes: &[u8]) {
//!     let _ = ringfab::Buffer::from_owner(bytes);
//! }
//! ```
//!
//! Its elements are plain data, of which any bits that arrive are a value:
//! ```compile_fail,E0277
//! fn case(flags: Vec<bool>) {
//!     let _ = ringfab::Buffer::from_owner(flags);
//! }
//! ```
//!
//! A locked region's slice ends with the guard, forgotten or not, and nothing else reaches the region meanwhile:
//! ```
//! use std::sync::atomic::AtomicU8;
//! fn case(mut region: ringfab::Region) {
//!     let _ = &region.atomics::<AtomicU8>().unwrap()[0];
//!     let guard = region.lock::<u8>(ringfab::Deadline::Never).unwrap();
//!     let _ = guard[0];
//!     std::mem::forget(guard);
//!     region.write(0, b"x").unwrap();
//!     region.close();
//! }
//! ```
//! ```compile_fail,E0505
//! fn case(mut region: ringfab::Region) -> u8 {
//!     let guard = region.lock::<u8>(ringfab::Deadline::Never).unwrap();
//!     let bytes = &guard[..];
//!     std::mem::forget(guard);
//!     bytes[0]
//! }
//! ```
//! ```compile_fail,E0502
//! fn case(mut region: ringfab::Region) -> u8 {
//!     let guard = region.lock::<u8>(ringfab::Deadline::Never).unwrap();
//!     region.write(0, b"x").unwrap();
//!     guard[0]
//! }
//! ```
//! ```compile_fail,E0502
//! fn case(mut region: ringfab::Region) {
//!     let atomics = region.atomics::<std::sync::atomic::AtomicU8>().unwrap();
//!     let _guard = region.lock::<u8>(ringfab::Deadline::Never);
//!     let _ = &atomics[0];
//! }
//! ```
//! ```compile_fail,E0505
//! fn case(region: ringfab::Region) {
//!     let atomics = region.atomics::<std::sync::atomic::AtomicU8>().unwrap();
//!     region.close();
//!     let _ = &atomics[0];
//! }
//! ```
//!
//! An open region is not a slice, and it cannot be used once it is closed:
//! ```
//! fn case(region: ringfab::Region) -> u8 {
//!     region.close()[0]
//! }
//! ```
//! ```compile_fail,E0608
//! fn case(region: ringfab::Region) -> u8 {
//!     region[0]
//! }
//! ```
//! ```compile_fail,E0382
//! fn case(region: ringfab::Region) {
//!     region.close();
//!     let _ = region.span(0..1);
//! }
//! ```
//!
//! A message in a multi-receive buffer cannot be looked at once the buffer has been taken back:
//! ```compile_fail,E0505
//! fn case(completion: ringfab::Completion) -> u8 {
//!     let message = completion.bytes();
//!     drop(completion.into_buffer());
//!     message[0]
//! }
//! ```
//!
//! Nobody can wait for a multi-receive buffer, which the engine goes on filling after a completion:
//! ```
//! async fn case(endpoint: &ringfab::Endpoint, buffer: ringfab::Buffer) {
//!     let _ = endpoint.receive(buffer).await;
//! }
//! ```
//! ```compile_fail,E0277
//! async fn case(endpoint: &ringfab::Endpoint, buffer: ringfab::Buffer) {
//!     let _ = endpoint.receive_many(buffer, 64).await;
//! }
//! ```
//!
//! An endpoint cannot be closed under a future or a claim:
//! ```compile_fail,E0505
//! async fn case(endpoint: ringfab::Endpoint, buffer: ringfab::Buffer) {
//!     let future = endpoint.receive(buffer).into_future();
//!     drop(endpoint);
//!     let _ = future.await;
//! }
//! ```
//! ```compile_fail,E0505
//! fn case(endpoint: ringfab::Endpoint) {
//!     let _claim = endpoint.probe(0).claim();
//!     drop(endpoint);
//! }
//! ```
//!
//! A single-owner domain cannot be tied to an event queue or a set that other threads drive:
//! ```
//! fn case(domain: &ringfab::Domain<ringfab::SingleOwner>, events: &ringfab::EventQueue<ringfab::SingleOwner>) {
//!     let _ = domain.endpoint().events(events);
//! }
//! ```
//! ```compile_fail,E0308
//! fn case(domain: &ringfab::Domain<ringfab::SingleOwner>, events: &ringfab::EventQueue) {
//!     let _ = domain.endpoint().events(events);
//! }
//! ```
//! ```compile_fail,E0277
//! fn case(set: &ringfab::WaitSet, queue: &ringfab::CompletionQueue<ringfab::SingleOwner>) {
//!     let _ = set.add(queue);
//! }
//! ```
//!
//! Every thread-safe object is `Send` and `Sync`, and no single-owner one is either. A type that has
//! the trait makes `Lacks` ambiguous, so this compiles only if none does.
//! ```
//! use ringfab::operation::{Claim, Injection, Operation, Pending, Probe, Receive};
//! use ringfab::*;
//!
//! trait Lacks<Which> {
//!     fn check() {}
//! }
//! impl<T> Lacks<()> for T {}
//! impl<T: Send> Lacks<u8> for T {}
//! impl<T: Sync> Lacks<u16> for T {}
//! fn crosses<T: Send + Sync>() {}
//!
//! type Receiving<T> = Operation<'static, Receive, T>;
//! type Awaited<T> = Pending<'static, Receive, T>;
//! type Lent<T> = ringfab::operation::Borrowing<'static, Receive, T>;
//! type Guard<T> = RegionGuard<'static, u8, T>;
//! macro_rules! check {
//!     ($($object:ident),*) => {$(
//!         crosses::<$object<ThreadSafe>>();
//!         <$object<SingleOwner> as Lacks<_>>::check();
//!     )*};
//! }
//! check!(Domain, Endpoint, EndpointBuilder, CompletionQueue, Counter, EventQueue, Listener, PollSet, WaitSet);
//! check!(AddressVector, SharedReceiver, Region, RegionBuilder, Receiving, Awaited, Claim, Injection, Probe);
//! check!(Guard, Lent);
//! ```
//! ```compile_fail,E0277
//! fn case(endpoint: ringfab::Endpoint<ringfab::SingleOwner>) {
//!     std::thread::spawn(move || endpoint.name());
//! }
//! ```
//!
//! Neither does a future of one, which would drive the domain wherever it was polled:
//! ```
//! fn case(endpoint: &ringfab::Endpoint, buffer: ringfab::Buffer) -> impl Send {
//!     (endpoint.receive(buffer).into_future(), endpoint.receive_queue().read_async())
//! }
//! ```
//! ```compile_fail,E0277
//! fn case(endpoint: &ringfab::Endpoint<ringfab::SingleOwner>, buffer: ringfab::Buffer) -> impl Send {
//!     endpoint.receive(buffer).into_future()
//! }
//! ```
//! ```compile_fail
//! fn case(endpoint: &ringfab::Endpoint<ringfab::SingleOwner>) -> impl Send {
//!     endpoint.receive_queue().read_async()
//! }
//! ```
//!
//! What an operation borrows outlives it: the bytes of an inject, and the counter of a trigger.
//! ```
//! async fn case(endpoint: &ringfab::Endpoint, bytes: Vec<u8>, counter: ringfab::Counter) {
//!     let _ = endpoint.inject(ringfab::Addr::ANY, &bytes).await;
//!     let _ = endpoint.receive("four").after(&counter, 1).await;
//!     drop((bytes, counter));
//! }
//! ```
//! ```compile_fail,E0505
//! async fn case(endpoint: &ringfab::Endpoint, bytes: Vec<u8>) {
//!     let future = endpoint.inject(ringfab::Addr::ANY, &bytes);
//!     drop(bytes);
//!     let _ = future.await;
//! }
//! ```
//! ```compile_fail,E0505
//! async fn case(endpoint: &ringfab::Endpoint, counter: ringfab::Counter) {
//!     let future = endpoint.receive("four").after(&counter, 1).into_future();
//!     drop(counter);
//!     let _ = future.await;
//! }
//! ```

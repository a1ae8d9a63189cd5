//! What links take from the heap.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use ringfab_core::link::{Link, Network, Transport};
use ringfab_drivers::HostLink;

use crate::support::*;

thread_local! {
    static CALLS: Cell<usize> = const { Cell::new(0) };
    static BYTES: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call is passed on unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        CALLS.set(CALLS.get() + 1);
        BYTES.set(BYTES.get().wrapping_add(layout.size()));
        // SAFETY: as the caller says.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        BYTES.set(BYTES.get().wrapping_sub(layout.size()));
        // SAFETY: as the caller says.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Long enough to outgrow a TCP link's own buffer.
fn burst(from: &mut HostLink, to: &mut HostLink) {
    assert!((0..20).all(|_| from.write(&[1; 24], &[2; 1000]) == 1024));
    let (mut left, deadline) = (20 * 1024, std::time::Instant::now() + PATIENCE);
    while left > 0 {
        assert!(std::time::Instant::now() < deadline);
        from.flush();
        left -= to.read(&mut [0; 4096]).unwrap();
    }
}

#[test]
fn traffic_allocates_nothing() {
    for transport in [Transport::Tcp, Transport::Shm] {
        let (mut near, mut far) = pair(transport);
        burst(&mut near.link, &mut far.link);
        let before = CALLS.get();
        for _ in 0..200 {
            assert!(far.link.arm(false));
            burst(&mut near.link, &mut far.link);
            far.node.network.collect();
            while far.node.network.next_ready().is_some() {}
        }
        assert_eq!(CALLS.get(), before, "{transport:?}");
    }
}

#[test]
fn an_idle_tcp_link_keeps_at_most_24_kib_and_a_closed_one_nothing() {
    const PEERS: u32 = 50;
    let mut node = Node::new(Transport::Tcp);
    let mut used_link = |number| {
        let (mut near, mut far) = (node.try_dial(node.name()).unwrap(), node.next_link());
        node.network.watch_link(&mut near, 2 * number).and(node.network.watch_link(&mut far, 2 * number + 1)).unwrap();
        burst(&mut near, &mut far);
        burst(&mut far, &mut near);
        [near, far]
    };
    used_link(0);
    let before = BYTES.get();
    let links: Vec<_> = (0..PEERS).map(used_link).collect();
    assert!(BYTES.get().wrapping_sub(before) / (2 * links.len()) <= 24 << 10);
    drop(links);
    assert!(BYTES.get().wrapping_sub(before) as isize <= 1024);
}

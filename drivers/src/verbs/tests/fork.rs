//! What a forked child gets of registered memory on an old kernel, and what it does to its parent's link.

use ringfab_core::link::{Link, Network};

use super::harness::{Fabric, linked};
use crate::os::{Mapping, netlink};
use crate::verbs::device::fork::{Protection, is_known_to_copy, page_size};

/// Runs `work` in a forked child, which exits with the result.
fn in_child(work: impl FnOnce() -> u8) -> u8 {
    // SAFETY: the child takes no lock that another test's thread can hold, and never returns.
    unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            libc::_exit(std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or(u8::MAX).into());
        }
        assert!(libc::waitpid(child, &raw mut status, 0) == child && libc::WIFEXITED(status));
        libc::WEXITSTATUS(status) as u8
    }
}

#[test]
fn an_old_kernel_withholds_only_registered_pages_from_a_child() {
    let page = page_size();
    let memory = Mapping::private(6 * page).unwrap();
    let at = |offset| memory.start().as_ptr().wrapping_add(offset);
    // SAFETY: it changes no memory, and fails if there is none.
    let is_mapped = |index: usize| unsafe { libc::msync(at(index * page).cast(), page, libc::MS_ASYNC) } == 0;
    let missing = || in_child(|| (0..6).map(|index| u8::from(!is_mapped(index)) << index).sum());
    let whole = |first, count| Protection::WholePages.withhold(at(first * page), count * page).unwrap();

    assert!(Protection::Unneeded.withhold(at(0), page).unwrap().is_none());
    let refusal = Protection::WholePages.withhold(at(16), page).err().unwrap();
    assert!(refusal.to_string().contains("RDMAV_FORK_SAFE"));
    assert_eq!(missing(), 0);

    let (long, inner, twin, last) = (whole(0, 5), whole(1, 1), whole(1, 1), whole(3, 3));
    assert_eq!(missing(), 0b11_1111);
    assert!(std::process::Command::new("true").status().unwrap().success());
    drop((long, twin));
    assert_eq!(missing(), 0b11_1010);
    drop((inner, last));
    assert_eq!(missing(), 0);

    let _touched = Protection::AnyPages.withhold(at(page + 16), page).unwrap();
    assert_eq!(missing(), 0b110);
}

#[test]
fn the_kernel_is_known_by_its_release_or_its_word() {
    let releases = ["3.10.0-1160.el7", "4.18.0", "5.4.0-150-generic", "5.11.22", "", "5.12-rc1", "6.1.0\n"];
    assert_eq!(releases.map(is_known_to_copy), [false, false, false, false, false, true, true]);
    if let Fabric::Real(_) = Fabric::from_env() {
        assert!(netlink::copies_pinned_pages().unwrap());
    }
}

#[test]
fn a_child_that_uses_and_drops_a_link_leaves_its_parents_alone() {
    let fabric = Fabric::from_env();
    let [mut near, far] = linked(&fabric);
    near.send(b"before");
    fabric.run();
    let mut sides = Some([near, far]);
    let status = in_child(|| {
        for mut side in sides.take().unwrap() {
            assert!(!side.link.write_whole(b"child", &[]) && side.link.read(&mut [0; 8]).is_err());
            side.link.notify();
            side.network.unwatch_link(&mut side.link);
        }
        0
    });
    assert_eq!(status, 0);
    let [mut near, mut far] = sides.unwrap();
    assert_eq!(far.receive(6), b"before");
    far.send(b"after");
    assert_eq!(near.receive(5), b"after");
}

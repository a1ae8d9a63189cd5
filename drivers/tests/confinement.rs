//! Shared memory in a sandbox that refuses `membarrier`, and across a fork.
#![allow(unsafe_code)]

mod support;

use ringfab_core::link::{Link, Transport};
use support::{End, Node, PATIENCE, is_readable, pair};

/// Runs `work` on a thread for which `membarrier` fails.
fn sandboxed<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, libc::SYS_membarrier as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let confined = || {
        let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        rustix::thread::set_no_new_privs(true).unwrap();
        // SAFETY: the program is valid during the call, and binds only this thread.
        assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) }, 0);
        work()
    };
    std::thread::scope(|scope| scope.spawn(confined).join().unwrap())
}

/// Long enough for `to` to waive the fence, if it may.
fn stream(from: &mut End, to: &mut End) {
    for _ in 0..1100 {
        from.say(b"x");
        to.receive(1);
    }
}

fn assert_wakes(from: &mut End, to: &mut End) {
    from.say(b"wake");
    assert!(is_readable(&to.node.network, PATIENCE));
    assert_eq!(to.receive(4), b"wake");
}

fn both_sides_keep_their_fences_if_one_is_refused() {
    let server = Node::new(Transport::Shm);
    let mut ends = [Node::new(Transport::Shm).dial(server.name()), server.accept()];
    let [near, far] = &mut ends;
    for _ in 0..3 {
        sandboxed(|| near.link.notify());
        far.link.notify();
    }
    for _ in 0..2 {
        let [from, to] = &mut ends;
        stream(from, to);
        assert!(!to.link.begin_arming());
        to.settle(false);
        assert_wakes(from, to);
        ends.reverse();
    }
}

fn a_side_that_is_refused_later_can_still_sleep() {
    let (mut near, mut far) = pair(Transport::Shm);
    stream(&mut near, &mut far);
    sandboxed(|| far.settle(false));
    assert_wakes(&mut near, &mut far);
}

fn a_forked_child_does_not_close_its_parents_link() {
    let (mut near, mut far) = pair(Transport::Shm);
    // SAFETY: no other thread is at work, and the child only drops its copy of the link.
    unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            drop(far);
            libc::_exit(0);
        }
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
    assert!(!near.link.has_hung_up());
    far.settle(false);
    assert_wakes(&mut near, &mut far);
}

/// One test, because a fork would hold other tests' descriptors open.
#[test]
fn shared_memory_works_in_a_sandbox_and_across_a_fork() {
    both_sides_keep_their_fences_if_one_is_refused();
    a_side_that_is_refused_later_can_still_sleep();
    a_forked_child_does_not_close_its_parents_link();
}

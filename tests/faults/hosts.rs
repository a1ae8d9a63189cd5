//! Two network namespaces with cables between them.

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// The interface `cableN` has the address 10.0.N.1 on the first host, and 10.0.N.2 on the second.
pub struct TwoHosts([String; 2]);

impl TwoHosts {
    pub fn new(cables: usize) -> Self {
        static PAIRS: AtomicU32 = AtomicU32::new(0);
        let pair = PAIRS.fetch_add(1, Ordering::Relaxed);
        let hosts = Self([1, 2].map(|host| format!("ringfab-{}-{pair}-{host}", std::process::id())));
        for (host, name) in hosts.0.iter().enumerate() {
            run("ip", &format!("netns add {name}"));
            hosts.ip(host, "link set lo up");
        }
        for cable in 0..cables {
            hosts.ip(0, &format!("link add cable{cable} type veth peer name cable{cable} netns {}", hosts.0[1]));
            for host in 0..2 {
                hosts.ip(host, &format!("address add 10.0.{cable}.{}/24 dev cable{cable}", host + 1));
                hosts.ip(host, &format!("link set cable{cable} up"));
            }
        }
        hosts
    }

    pub fn ip(&self, host: usize, arguments: &str) {
        run("ip", &format!("-n {} {arguments}", self.0[host]));
    }

    pub fn tc(&self, host: usize, arguments: &str) {
        run("tc", &format!("-n {} {arguments}", self.0[host]));
    }

    /// This thread, and the processes that it starts, are on that host from now on.
    pub fn enter(&self, host: usize) {
        let namespace = File::open(format!("/run/netns/{}", self.0[host])).unwrap();
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
    }

    /// Runs a test on a thread of its own, which may [`enter`](Self::enter) the hosts.
    pub fn visit(&self, test: impl FnOnce() + Send) {
        thread::scope(|scope| scope.spawn(test).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }
}

impl Drop for TwoHosts {
    fn drop(&mut self) {
        self.0.iter().for_each(|name| _ = std::process::Command::new("ip").args(["netns", "delete", name]).status());
    }
}

fn run(program: &str, arguments: &str) {
    let status = std::process::Command::new(program).args(arguments.split(' ')).status().unwrap();
    assert!(status.success(), "{program} {arguments}");
}

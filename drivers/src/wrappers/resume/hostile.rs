//! A resumable link whose peer sends anything, for the fuzz target and a seeded test.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ringfab_core::link::Link;

use super::store::FLOOR;
use super::{Redial, Redialled, Resumable, Store, Terms};
use crate::os::Watcher;
use crate::wrappers::script::Script;

/// Parts the bytes of one connection from those of the next.
const BREAK: u8 = 0xff;
const STEP: usize = 11;

struct Scripts(std::vec::IntoIter<Vec<u8>>, u32);

/// Has a resumable link read `bytes` as its peer's, over any number of connections.
///
/// # Panics
/// If the link makes up input, or holds more than it may.
pub fn resume(bytes: &[u8]) {
    let Some((&choices, bytes)) = bytes.split_first() else { return };
    let mut scripts = bytes.split(|byte| *byte == BREAK).map(<[u8]>::to_vec).collect::<Vec<_>>().into_iter();
    let first = Box::new(Script::new(&scripts.next().unwrap_or_default(), STEP));
    let terms = Terms { is_relayed: choices & 1 == 0, timeout: Duration::MAX, peer: ([127, 0, 0, 1], 1).into() };
    let store = Arc::<Store>::default();
    let (mut link, mut received) = (Resumable::new(first, Box::new(Scripts(scripts, 0)), terms, &store), 0);
    for round in 0..2 * bytes.len() {
        link.write(&[0; 3], &[0; 999][..usize::from(choices >> 4) * 60]);
        link.notify();
        match choices >> 1 & 3 {
            0 => received += link.read(&mut [0; 7]).unwrap_or(0),
            1 if round % 16 != 0 => _ = link.fetch(),
            _ => {
                _ = (link.fetch(), link.undelivered());
                let count = link.input().len();
                link.consume(count);
                received += count;
            }
        }
        link.arm(choices & 8 == 0);
        store.renew(|taken| {
            assert!(received <= bytes.len() && taken <= FLOOR + 2 * bytes.len() + 8);
            0
        });
    }
    drop(link);
    store.renew(|taken| {
        assert_eq!(taken, 0);
        0
    });
}

impl Redial for Scripts {
    fn watch(&mut self, _: &Watcher) -> io::Result<()> {
        Ok(())
    }

    fn unwatch(&mut self) {}

    fn dial(&mut self, _: bool) {}

    fn cancel(&mut self) {}

    fn is_waiting_for_peer(&self) -> bool {
        false
    }

    fn next(&mut self) -> Option<Redialled> {
        self.1 += 1;
        let bytes = self.1.is_multiple_of(12).then(|| self.0.next())??;
        Some(Redialled::Joined(Box::new(Script::new(&bytes, STEP))))
    }
}

#[test]
fn no_records_cause_a_panic_or_unbounded_memory() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let mut bytes = vec![random.u8(..)];
        for _ in 0..random.usize(..12) {
            let (kind, number) = (random.u8(1..6), random.u8(..4) / 2 * random.u8(..4));
            bytes.extend([kind, number, 0, 0, random.u8(..4) / 2 * random.u8(..8), 0, 0, 0]);
            bytes.extend((0..if kind == 1 { number } else { 0 }).chain(random.bool().then_some(BREAK)));
        }
        resume(&bytes);
    }
}

//! A connection in memory, and the check that the fuzz target shares with the seeded tests.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use ringfab_core::Fault;
use ringfab_core::link::{Inbound, Link, Transport};

use super::Spares;
use super::record::{Cipher, MAX_TEXT, OVERHEAD};
use super::{Encrypted, Keys};
use crate::os::Watcher;
use crate::wrappers::Watched;
use crate::wrappers::link::read_fetched;

/// What a link has written and is to read, for a test to carry across.
#[derive(Default)]
pub(super) struct Wire {
    pub(super) written: Vec<u8>,
    /// How many more bytes it takes.
    pub(super) room: usize,
    pub(super) unacknowledged: usize,
    pub(super) arrived: Vec<u8>,
    pub(super) is_reset: bool,
    pub(super) wants_room: bool,
}

struct Connection {
    wire: Arc<Mutex<Wire>>,
    input: Vec<u8>,
}

impl Connection {
    fn wire(&self) -> MutexGuard<'_, Wire> {
        self.wire.lock().unwrap()
    }
}

impl Link for Connection {
    fn transport(&self) -> Transport {
        Transport::Tcp
    }

    fn is_costly(&self) -> bool {
        true
    }

    fn write_whole(&mut self, _: &[u8], _: &[u8]) -> bool {
        false
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        let mut wire = self.wire();
        let (head, body) = crate::queue::prefix(head, body, if wire.is_reset { 0 } else { wire.room });
        wire.written.extend_from_slice(head);
        wire.written.extend_from_slice(body);
        let count = head.len() + body.len();
        (wire.room, wire.unacknowledged) = (wire.room - count, wire.unacknowledged + count);
        count
    }

    fn has_hung_up(&mut self) -> bool {
        self.wire().is_reset
    }

    fn flush(&mut self) -> bool {
        true
    }

    fn fetch(&mut self) -> Result<(), Fault> {
        let mut wire = self.wire.lock().unwrap();
        self.input.append(&mut wire.arrived);
        if self.input.is_empty() && wire.is_reset { Err(Fault::Reset) } else { Ok(()) }
    }

    fn input(&mut self) -> Inbound<'_> {
        Inbound::new(&self.input)
    }

    fn consume(&mut self, count: usize) {
        self.input.drain(..count);
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        read_fetched(self, into)
    }

    fn arm(&mut self, wants_room: bool) -> bool {
        self.wire().wants_room = wants_room;
        self.input.is_empty()
    }

    fn is_drained(&mut self) -> bool {
        self.wire().unacknowledged == 0
    }

    fn undelivered(&mut self) -> Option<usize> {
        Some(self.wire().unacknowledged)
    }
}

impl Watched for Connection {
    fn watch(&mut self, _: &Watcher) -> io::Result<()> {
        Ok(())
    }

    fn unwatch(&mut self) {}
}

pub(super) struct End {
    pub(super) link: Encrypted,
    wire: Arc<Mutex<Wire>>,
}

impl End {
    pub(super) fn new(keys: Keys, spares: &Arc<Spares>) -> Self {
        let wire = Arc::new(Mutex::new(Wire { room: usize::MAX, ..Wire::default() }));
        let connection = Box::new(Connection { wire: wire.clone(), input: Vec::new() });
        Self { link: Encrypted::new(connection, keys, spares).unwrap(), wire }
    }

    /// An end whose keys are these bytes, repeated.
    #[cfg(test)]
    pub(super) fn keyed(sending: u8, receiving: u8, spares: &Arc<Spares>) -> Self {
        Self::new(Keys { sending: Cipher::new(&[sending; 32]), receiving: Cipher::new(&[receiving; 32]) }, spares)
    }

    pub(super) fn wire(&self) -> MutexGuard<'_, Wire> {
        self.wire.lock().unwrap()
    }

    /// The record that carries `text`.
    pub(super) fn record(&mut self, text: &[u8]) -> Vec<u8> {
        assert!(self.link.write_whole(text, &[]) && self.link.flush());
        std::mem::take(&mut self.wire().written)
    }

    /// Takes in `bytes`, and adds their text to `text`: by reads of `step` bytes, or by runs of input if that is 0.
    pub(super) fn receive(&mut self, bytes: &[u8], step: usize, text: &mut Vec<u8>) -> Result<(), Fault> {
        const UNTOUCHED: u8 = 0xa5;
        self.wire().arrived.extend_from_slice(bytes);
        loop {
            let mut into = vec![UNTOUCHED; if step == 0 { MAX_TEXT } else { step }];
            let outcome = if step == 0 {
                self.link.fetch().map(|()| self.link.input().copy_to(&mut into)).inspect(|n| self.link.consume(*n))
            } else {
                self.link.read(&mut into)
            };
            let (taken, rest) = into.split_at(outcome.unwrap_or(0));
            assert!(rest == vec![UNTOUCHED; rest.len()], "a read wrote more than it delivered");
            text.extend_from_slice(taken);
            if outcome? == 0 {
                return Ok(());
            }
        }
    }
}

/// Sends records of the lengths that `script` gives, and overwrites part of them with the rest of it. Just the records
/// before the first changed byte must arrive.
pub fn encrypted_records(script: &[u8]) {
    let Some(([count, step, piece, place @ ..], rest)) = script.split_first_chunk::<5>() else { return };
    let Some((lengths, scribble)) = rest.split_at_checked(usize::from(count % 8)) else { return };
    let spares = Arc::default();
    // Under one key, a fuzzer would learn genuine records from other scripts.
    let key = std::array::from_fn(|at| lengths.get(at).copied().unwrap_or(count % 8));
    let end = || End::new(Keys { sending: Cipher::new(&key), receiving: Cipher::new(&key) }, &spares);
    let (mut sender, mut receiver) = (end(), end());
    let length = |code: u8| (usize::from(code).pow(3) / 1012).clamp(1, MAX_TEXT);
    let texts: Vec<_> = lengths.iter().map(|code| vec![*code; length(*code)]).collect();
    let genuine = texts.iter().map(|text| sender.record(text)).collect::<Vec<_>>().concat();

    let mut wire = genuine.clone();
    let start = usize::from(u16::from_le_bytes(*place)) % (wire.len() + 1);
    wire.splice(start..wire.len().min(start + scribble.len()), scribble.iter().copied());
    let mut intact = genuine.iter().zip(&wire).take_while(|(sent, come)| sent == come).count();
    let whole = texts.iter().take_while(|it| intact.checked_sub(it.len() + OVERHEAD).map(|n| intact = n).is_some());
    let expected = whole.cloned().collect::<Vec<_>>().concat();

    let (mut text, step) = (Vec::new(), usize::from(*step).pow(2));
    let outcome = wire.chunks(usize::from(*piece).pow(2) + 16).try_for_each(|it| receiver.receive(it, step, &mut text));
    assert!(outcome.is_ok() || (outcome == Err(Fault::Protocol) && wire != genuine));
    receiver.wire().is_reset = true;
    assert_eq!(receiver.receive(&[], step, &mut text), outcome.and(Err(Fault::Reset)));
    assert!(text == expected);
}

//! The key exchange: one Noise message each way, which the greeting or the join carries.

use std::panic::AssertUnwindSafe;

use ringfab_core::{Fault, log};
use snow::{Builder, HandshakeState};
use zeroize::Zeroizing;

use super::record::Cipher;

/// The length of an offer, and of an answer: a public key and a tag.
pub(crate) const EXCHANGE_LEN: usize = 48;

const PROTOCOL: &str = "Noise_NNpsk0_25519_AESGCM_SHA256";

/// One side's keys for one connection.
pub(crate) struct Keys {
    pub(super) sending: Cipher,
    pub(super) receiving: Cipher,
}

impl Keys {
    /// The records are Noise's own, but snow's transport would expand the key for each, and copy it to its
    /// destination before checking it.
    fn of(finished: &mut HandshakeState) -> Self {
        let keys = Zeroizing::new(finished.dangerously_get_raw_split());
        let (ours, theirs) = if finished.is_initiator() { (&keys.0, &keys.1) } else { (&keys.1, &keys.0) };
        Self { sending: Cipher::new(ours), receiving: Cipher::new(theirs) }
    }
}

/// The dialling side's half of a key exchange.
pub(crate) struct Initiator(Box<AssertUnwindSafe<HandshakeState>>);

impl Initiator {
    /// Makes the offer. `key` is derived from the job key, and both sides must give the same `binding`, of any length.
    pub(crate) fn start(key: &[u8; 32], binding: &[u8]) -> Result<(Self, [u8; EXCHANGE_LEN]), Fault> {
        let mut state = builder(key, binding).and_then(Builder::build_initiator).map_err(fault)?;
        let offer = say(&mut state)?;
        Ok((Self(Box::new(AssertUnwindSafe(state))), offer))
    }

    /// Fails with `WrongJobKey` if the answer is not to this offer, under this key.
    pub(crate) fn finish(mut self, answer: &[u8; EXCHANGE_LEN]) -> Result<Keys, Fault> {
        self.0.read_message(answer, &mut []).map_err(fault)?;
        Ok(Keys::of(&mut self.0))
    }
}

/// Answers an offer. Fails with `WrongJobKey` if that was made with another key or binding. An offer can be a replay,
/// whose sender then has no keys: it does not prove that the peer is live.
pub(crate) fn respond(
    key: &[u8; 32],
    binding: &[u8],
    offer: &[u8; EXCHANGE_LEN],
) -> Result<(Keys, [u8; EXCHANGE_LEN]), Fault> {
    let mut state = builder(key, binding).and_then(Builder::build_responder).map_err(fault)?;
    state.read_message(offer, &mut []).map_err(fault)?;
    let answer = say(&mut state)?;
    Ok((Keys::of(&mut state), answer))
}

fn builder<'a>(key: &'a [u8; 32], binding: &'a [u8]) -> Result<Builder<'a>, snow::Error> {
    Builder::new(PROTOCOL.parse()?).psk(0, key)?.prologue(binding)
}

fn say(state: &mut HandshakeState) -> Result<[u8; EXCHANGE_LEN], Fault> {
    let mut message = [0; EXCHANGE_LEN];
    state.write_message(&[], &mut message).map_err(fault)?;
    Ok(message)
}

fn fault(error: snow::Error) -> Fault {
    if matches!(error, snow::Error::Decrypt) {
        log::warn!("a peer's key exchange was made under another job key, or was changed on its way");
        return Fault::WrongJobKey;
    }
    log::warn!("cannot exchange keys: {error}");
    Fault::Io
}

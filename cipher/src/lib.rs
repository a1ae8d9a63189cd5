//! AES-256-GCM for ringfab's encrypted links, from one of two crates. It is not for other uses.
//!
//! The portable one is generic code, which is compiled with its user. As a crate of its own it can be optimised in a
//! build that is otherwise for debugging, where it would be three hundred times slower.
#![no_std]

#[cfg(feature = "ring")]
mod fast;
#[cfg(any(test, not(feature = "ring")))]
mod portable;

#[cfg(feature = "ring")]
pub use fast::Aead;
#[cfg(not(feature = "ring"))]
pub use portable::Aead;

/// It must never be used twice under one key.
pub type Nonce = [u8; 12];
/// What authenticates a text.
pub type Tag = [u8; 16];

/// A text or its tag is not what was sealed under this key and nonce.
#[derive(Debug, PartialEq, Eq)]
pub struct Forged;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_portable_one_and_delivers_nothing_forged() {
        let (chosen, portable) = (Aead::new(&[7; 32]), portable::Aead::new(&[7; 32]));
        let text: [u8; 1000] = core::array::from_fn(|at| at as u8);
        for len in [1, 16, 17, 1000] {
            let (mut sealed, mut in_place, mut opened) = ([0; 1000], text, [0; 1000]);
            let tag = chosen.seal([1; 12], Some(&text[..len]), &mut sealed[..len]);
            assert_eq!((portable.seal([1; 12], None, &mut in_place[..len]), &in_place[..len]), (tag, &sealed[..len]));
            assert_eq!(chosen.open([2; 12], &mut { sealed }[..len], tag, Some(&mut opened[..len])), Err(Forged));
            assert_eq!(opened, [0; 1000]);
            chosen.open([1; 12], &mut sealed[..len], tag, Some(&mut opened[..len])).unwrap();
            portable.open([1; 12], &mut in_place[..len], tag, None).unwrap();
            assert_eq!((&opened[..len], in_place), (&text[..len], text));
        }
    }
}

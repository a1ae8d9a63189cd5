//! The program's own memory, as the bytes of a buffer.

use std::sync::Arc;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Buffer;

/// Plain data: any bits are a value of it, and it has no padding. Numbers and arrays of them are, and so is a type that
/// derives [`zerocopy`]'s `FromBytes`, `IntoBytes` and `Immutable`.
pub trait Plain: FromBytes + IntoBytes + Immutable + Send + Sync + 'static {}

impl<P: FromBytes + IntoBytes + Immutable + Send + Sync + 'static> Plain for P {}

/// Something that owns bytes, and so can be sent from, received into or registered with no copy.
/// [`Buffer::from_owner`] takes it, and [`Buffer::into_owner`] gives it back.
///
/// | Owner | Writable |
/// |---|---|
/// | `Vec<P>`, `Box<[P]>` and `[P; N]` of [`Plain`] data; `BytesMut`; `MmapMut` | yes |
/// | `Arc<[P]>`, `&'static [P]`, an `Arc` of any owner; `Bytes`; `Mmap` | no |
///
/// Those of the `bytes` and `memmap2` crates need the features of those names. An owner's bytes are its elements, and
/// not its spare capacity. It comes back as long as it was: the [completion](crate::Completion::len) says how much of it a
/// message has filled.
///
/// An owner is asked for its bytes once, after it has been moved to where it will stay, and is not touched again until it
/// is given back or dropped. So its bytes may lie inside it, and no implementation can make a buffer unsound. It is
/// never dropped inside a domain's lock, so its `Drop` may do anything.
///
/// ```
/// use ringfab::{Buffer, Owner};
///
/// struct Image { width: usize, pixels: Vec<u8> }
///
/// impl Owner for Image {
///     fn bytes(&self) -> &[u8] {
///         &self.pixels
///     }
///
///     fn bytes_mut(&mut self) -> Option<&mut [u8]> {
///         Some(&mut self.pixels)
///     }
/// }
///
/// let buffer = Buffer::from_owner(Image { width: 4, pixels: vec![0; 12] });
/// assert_eq!((buffer.len(), buffer.into_owner::<Image>().unwrap().width), (12, 4));
/// ```
pub trait Owner: Send + 'static {
    /// Its bytes.
    fn bytes(&self) -> &[u8];

    /// Its bytes, if they may be written.
    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        None
    }
}

macro_rules! owners {
    ($($(#[$when:meta])? [$($generics:tt)*] $type:ty $(, $as_mut:ident)?;)*) => {$(
        $(#[$when])?
        impl<$($generics)*> Owner for $type {
            fn bytes(&self) -> &[u8] {
                self[..].as_bytes()
            }

            $(fn bytes_mut(&mut self) -> Option<&mut [u8]> {
                Some(self[..].$as_mut())
            })?
        }
    )*};
}

owners! {
    [P: Plain] Vec<P>, as_mut_bytes;
    [P: Plain] Box<[P]>, as_mut_bytes;
    [P: Plain, const N: usize] [P; N], as_mut_bytes;
    [P: Plain] Arc<[P]>;
    [P: Plain] &'static [P];
    [] crate::DmaBlock, as_mut_bytes;
    #[cfg(feature = "bytes")] [] bytes::Bytes;
    #[cfg(feature = "bytes")] [] bytes::BytesMut, as_mut_bytes;
    #[cfg(feature = "memmap2")] [] memmap2::Mmap;
    #[cfg(feature = "memmap2")] [] memmap2::MmapMut, as_mut_bytes;
}

impl<O: Owner + Sync> Owner for Arc<O> {
    fn bytes(&self) -> &[u8] {
        O::bytes(self)
    }
}

macro_rules! convert {
    ($($(#[$when:meta])? [$($generics:tt)*] $type:ty;)*) => {$(
        $(#[$when])?
        impl<$($generics)*> From<$type> for Buffer {
            fn from(owner: $type) -> Self {
                Self::from_owner(owner)
            }
        }
    )*};
}

// Not `Vec<P>`: the elements of `Buffer::from(vec![1, 2])` would no longer be inferred to be bytes.
convert! {
    [P: Plain] Box<[P]>;
    [P: Plain] Arc<[P]>;
    [O: Owner + Sync] Arc<O>;
    #[cfg(feature = "bytes")] [] bytes::Bytes;
    #[cfg(feature = "bytes")] [] bytes::BytesMut;
    #[cfg(feature = "memmap2")] [] memmap2::Mmap;
    #[cfg(feature = "memmap2")] [] memmap2::MmapMut;
    [] crate::DmaBlock;
}

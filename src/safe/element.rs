//! The number types of atomic operations.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::raw::Datatype;

/// A type that atomic operations work on: an integer, a float, or a complex number as `[real, imaginary]`.
pub trait Element: sealed::Sealed + Copy {}

pub(super) mod sealed {
    pub trait Sealed: super::FromBytes + super::IntoBytes + super::Immutable {
        const DATATYPE: super::Datatype;
    }
}

macro_rules! elements {
    ($($type:ty => $datatype:ident),*) => {$(
        impl Element for $type {}

        impl sealed::Sealed for $type {
            const DATATYPE: Datatype = Datatype::$datatype;
        }
    )*};
}

elements!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, i128 => I128);
elements!(u8 => U8, u16 => U16, u32 => U32, u64 => U64, u128 => U128);
elements!(f32 => F32, f64 => F64, [f32; 2] => ComplexF32, [f64; 2] => ComplexF64);

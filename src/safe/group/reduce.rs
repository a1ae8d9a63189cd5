//! The arithmetic of all-reduce, as loops that the compiler turns into vector code.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::AtomicOp;
use crate::raw::Datatype;

/// Sets each element of the first slice from itself and that of the second.
pub(super) type Kernel = fn(&mut [u8], &[u8]);

#[inline(always)]
fn each<T: FromBytes + IntoBytes + Immutable>(left: &mut [u8], right: &[u8], op: impl Fn(T, T) -> T) {
    for (left, right) in left.chunks_exact_mut(size_of::<T>()).zip(right.chunks_exact(size_of::<T>())) {
        if let (Ok(first), Ok(second)) = (T::read_from_bytes(left), T::read_from_bytes(right)) {
            left.copy_from_slice(op(first, second).as_bytes());
        }
    }
}

/// `None` if `op` does not reduce this type.
pub(super) fn kernel(datatype: Datatype, op: AtomicOp) -> Option<Kernel> {
    macro_rules! choose {
        ($type:ty: $($op:ident => $each:expr),*) => {
            match op {
                $(AtomicOp::$op => Some(|left, right| each::<$type>(left, right, $each)),)*
                _ => None,
            }
        };
    }
    macro_rules! integer {
        ($type:ty) => {
            choose!($type: Min => Ord::min, Max => Ord::max,
                Sum => <$type>::wrapping_add, Product => <$type>::wrapping_mul,
                Or => |a, b| a | b, And => |a, b| a & b, Xor => |a, b| a ^ b,
                LogicalOr => |a, b| (a != 0 || b != 0).into(), LogicalAnd => |a, b| (a != 0 && b != 0).into(),
                LogicalXor => |a, b| ((a != 0) != (b != 0)).into())
        };
    }
    macro_rules! float {
        ($type:ty) => {
            choose!($type: Min => <$type>::min, Max => <$type>::max, Sum => |a, b| a + b, Product => |a, b| a * b)
        };
    }
    macro_rules! complex {
        ($type:ty) => {
            choose!([$type; 2]: Sum => |[a, b], [c, d]| [a + c, b + d],
                Product => |[a, b], [c, d]| [a * c - b * d, a * d + b * c])
        };
    }
    match datatype {
        Datatype::I8 => integer!(i8),
        Datatype::U8 => integer!(u8),
        Datatype::I16 => integer!(i16),
        Datatype::U16 => integer!(u16),
        Datatype::I32 => integer!(i32),
        Datatype::U32 => integer!(u32),
        Datatype::I64 => integer!(i64),
        Datatype::U64 => integer!(u64),
        Datatype::I128 => integer!(i128),
        Datatype::U128 => integer!(u128),
        Datatype::F32 => float!(f32),
        Datatype::F64 => float!(f64),
        Datatype::ComplexF32 => complex!(f32),
        Datatype::ComplexF64 => complex!(f64),
        _ => None,
    }
}

//! The arithmetic of atomic operations.

use core::cmp::Ordering;

const _: () = assert!(cfg!(target_endian = "little"), "atomic operands travel as they lie in memory");

macro_rules! coded {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $code:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        #[non_exhaustive]
        #[repr(u8)]
        pub enum $name {
            $($(#[$variant_doc])* $variant = $code,)*
        }

        impl $name {
            /// The one with this number, which is OFI's.
            pub const fn from_code(code: u8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

coded! {
    /// What an atomic operation does to each element of the target. Integers wrap around.
    AtomicOp {
        /// Keeps the smaller of target and operand.
        Min = 0,
        /// Keeps the larger.
        Max = 1,
        /// Adds the operand.
        Sum = 2,
        /// Multiplies by the operand.
        Product = 3,
        /// 1 if either is not zero, else 0.
        LogicalOr = 4,
        /// 1 if neither is zero, else 0.
        LogicalAnd = 5,
        /// Bitwise or.
        Or = 6,
        /// Bitwise and.
        And = 7,
        /// 1 if just one is zero, else 0.
        LogicalXor = 8,
        /// Bitwise exclusive or.
        Xor = 9,
        /// Changes nothing; it only fetches.
        Read = 10,
        /// Stores the operand.
        Write = 11,
        /// Stores the operand if `compare == target`.
        SwapIfEqual = 12,
        /// Stores the operand if `compare != target`.
        SwapIfNotEqual = 13,
        /// Stores the operand if `compare <= target`.
        SwapIfLessOrEqual = 14,
        /// Stores the operand if `compare < target`.
        SwapIfLess = 15,
        /// Stores the operand if `compare >= target`.
        SwapIfGreaterOrEqual = 16,
        /// Stores the operand if `compare > target`.
        SwapIfGreater = 17,
        /// Stores the operand's bits where those of `compare` are set.
        MaskedSwap = 18,
    }
}

coded! {
    /// The type of the elements of an atomic operation.
    Datatype {
        /// `i8`.
        I8 = 0,
        /// `u8`.
        U8 = 1,
        /// `i16`.
        I16 = 2,
        /// `u16`.
        U16 = 3,
        /// `i32`.
        I32 = 4,
        /// `u32`.
        U32 = 5,
        /// `i64`.
        I64 = 6,
        /// `u64`.
        U64 = 7,
        /// `f32`.
        F32 = 8,
        /// `f64`.
        F64 = 9,
        /// Two `f32`: the real part, then the imaginary.
        ComplexF32 = 10,
        /// Two `f64`: the real part, then the imaginary.
        ComplexF64 = 11,
        /// `i128`.
        I128 = 14,
        /// `u128`.
        U128 = 15,
    }
}

impl Datatype {
    /// The bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 | Self::ComplexF32 => 8,
            Self::I128 | Self::U128 | Self::ComplexF64 => 16,
        }
    }

    /// Whether `len` bytes are whole elements. Each size is a power of two, which spares a division.
    #[inline]
    pub(crate) const fn divides(self, len: usize) -> bool {
        len & (self.size() - 1) == 0
    }

    const fn is_complex(self) -> bool {
        matches!(self, Self::ComplexF32 | Self::ComplexF64)
    }

    const fn is_integer(self) -> bool {
        !self.is_complex() && !matches!(self, Self::F32 | Self::F64)
    }
}

impl AtomicOp {
    /// Whether the operation is defined for this type: bits only for integers, and no order for
    /// complex numbers.
    pub const fn allows(self, datatype: Datatype) -> bool {
        match self {
            Self::Or | Self::And | Self::Xor | Self::MaskedSwap => datatype.is_integer(),
            Self::Min
            | Self::Max
            | Self::SwapIfLessOrEqual
            | Self::SwapIfLess
            | Self::SwapIfGreaterOrEqual
            | Self::SwapIfGreater => !datatype.is_complex(),
            _ => true,
        }
    }

    /// Whether it takes a second operand, to compare or mask with. Such an operation always fetches.
    pub const fn compares(self) -> bool {
        self as u8 >= Self::SwapIfEqual as u8
    }

    /// The operation and the type, as on the wire.
    #[inline]
    pub(crate) const fn word(self, datatype: Datatype) -> u16 {
        self as u16 | (datatype as u16) << 8
    }

    /// How many operands each element has.
    pub(crate) const fn operands(self) -> usize {
        match self {
            Self::Read => 0,
            _ => 1 + self.compares() as usize,
        }
    }

    /// The bits of the new element, or `None` if it stays as it is. Bits past its size are ignored.
    pub(crate) fn apply(self, datatype: Datatype, target: u128, operand: u128, compare: u128) -> Option<u128> {
        let swap_if = |left: u128, wanted: fn(Ordering) -> bool| {
            order(datatype, left, target).is_some_and(wanted).then_some(operand)
        };
        let is_true = |bits: u128| order(datatype, bits, 0) != Some(Ordering::Equal);
        let truth = |value: bool| Some(if value { one(datatype) } else { 0 });
        match self {
            Self::Min => swap_if(operand, Ordering::is_lt),
            Self::Max => swap_if(operand, Ordering::is_gt),
            Self::Sum | Self::Product => Some(combine(datatype, self == Self::Sum, target, operand)),
            Self::LogicalOr => truth(is_true(target) || is_true(operand)),
            Self::LogicalAnd => truth(is_true(target) && is_true(operand)),
            Self::LogicalXor => truth(is_true(target) != is_true(operand)),
            Self::Or => Some(target | operand),
            Self::And => Some(target & operand),
            Self::Xor => Some(target ^ operand),
            Self::Read => None,
            Self::Write => Some(operand),
            Self::SwapIfEqual => swap_if(compare, Ordering::is_eq),
            Self::SwapIfNotEqual => (order(datatype, compare, target) != Some(Ordering::Equal)).then_some(operand),
            Self::SwapIfLessOrEqual => swap_if(compare, Ordering::is_le),
            Self::SwapIfLess => swap_if(compare, Ordering::is_lt),
            Self::SwapIfGreaterOrEqual => swap_if(compare, Ordering::is_ge),
            Self::SwapIfGreater => swap_if(compare, Ordering::is_gt),
            Self::MaskedSwap => Some(operand & compare | target & !compare),
        }
    }
}

/// The real and imaginary parts; the second is zero in a real number.
fn singles(bits: u128) -> (f32, f32) {
    (f32::from_bits(bits as u32), f32::from_bits((bits >> 32) as u32))
}

fn doubles(bits: u128) -> (f64, f64) {
    (f64::from_bits(bits as u64), f64::from_bits((bits >> 64) as u64))
}

fn one(datatype: Datatype) -> u128 {
    match datatype {
        Datatype::F32 | Datatype::ComplexF32 => 1_f32.to_bits().into(),
        Datatype::F64 | Datatype::ComplexF64 => 1_f64.to_bits().into(),
        _ => 1,
    }
}

/// Complex numbers are only ever asked whether they are equal.
fn order(datatype: Datatype, left: u128, right: u128) -> Option<Ordering> {
    match datatype {
        Datatype::F32 | Datatype::ComplexF32 => singles(left).partial_cmp(&singles(right)),
        Datatype::F64 | Datatype::ComplexF64 => doubles(left).partial_cmp(&doubles(right)),
        Datatype::U8 | Datatype::U16 | Datatype::U32 | Datatype::U64 | Datatype::U128 => Some(left.cmp(&right)),
        Datatype::I8 | Datatype::I16 | Datatype::I32 | Datatype::I64 | Datatype::I128 => {
            let sign = 1 << (8 * datatype.size() - 1);
            Some((left ^ sign).cmp(&(right ^ sign)))
        }
    }
}

fn combine(datatype: Datatype, is_sum: bool, left: u128, right: u128) -> u128 {
    macro_rules! floats {
        ($parts:ident, $width:literal) => {{
            let ((a, b), (c, d)) = ($parts(left), $parts(right));
            let (real, imaginary) = if is_sum { (a + c, b + d) } else { (a * c - b * d, a * d + b * c) };
            u128::from(real.to_bits()) | u128::from(imaginary.to_bits()) << $width
        }};
    }
    match datatype {
        Datatype::F32 | Datatype::ComplexF32 => floats!(singles, 32),
        Datatype::F64 | Datatype::ComplexF64 => floats!(doubles, 64),
        _ if is_sum => left.wrapping_add(right),
        _ => left.wrapping_mul(right),
    }
}

#[cfg(test)]
mod tests {
    use super::AtomicOp::*;
    use super::Datatype::*;
    use super::*;

    fn single(value: f32) -> u128 {
        value.to_bits().into()
    }

    fn complex(real: f64, imaginary: f64) -> u128 {
        u128::from(real.to_bits()) | u128::from(imaginary.to_bits()) << 64
    }

    #[test]
    fn integers_are_ordered_by_their_sign() {
        assert_eq!(Min.apply(I8, 1, 0xff, 0), Some(0xff));
        assert_eq!(Min.apply(U8, 1, 0xff, 0), None);
        assert_eq!(Max.apply(I128, u128::MAX, 0, 0), Some(0));
        assert_eq!(Max.apply(U128, u128::MAX, 0, 0), None);
    }

    #[test]
    fn the_compare_value_is_on_the_left() {
        let swaps = |op: AtomicOp| [4, 5, 6].map(|compare| op.apply(U32, 5, 9, compare) == Some(9));
        assert_eq!(swaps(SwapIfEqual), [false, true, false]);
        assert_eq!(swaps(SwapIfNotEqual), [true, false, true]);
        assert_eq!(swaps(SwapIfLessOrEqual), [true, true, false]);
        assert_eq!(swaps(SwapIfLess), [true, false, false]);
        assert_eq!(swaps(SwapIfGreaterOrEqual), [false, true, true]);
        assert_eq!(swaps(SwapIfGreater), [false, false, true]);
        assert_eq!(MaskedSwap.apply(U8, 0b1100, 0b1010, 0b0110), Some(0b1010));
    }

    #[test]
    fn floats_compare_by_value() {
        assert_eq!(SwapIfEqual.apply(F32, single(0.0), single(2.0), single(-0.0)), Some(single(2.0)));
        assert_eq!(SwapIfEqual.apply(F32, single(f32::NAN), single(2.0), single(f32::NAN)), None);
        assert_eq!(SwapIfNotEqual.apply(F32, single(f32::NAN), single(2.0), single(f32::NAN)), Some(single(2.0)));
        assert_eq!(LogicalOr.apply(F32, single(-0.0), single(0.0), 0), Some(0));
        assert_eq!(LogicalAnd.apply(F32, single(3.0), single(f32::NAN), 0), Some(single(1.0)));
    }

    #[test]
    fn sums_and_products() {
        assert_eq!(Sum.apply(U8, 200, 100, 0).map(|bits| bits as u8), Some(44));
        assert_eq!(Product.apply(I16, 0xfffe, 3, 0).map(|bits| bits as i16), Some(-6));
        assert_eq!(
            Product.apply(F32, single(f32::INFINITY), single(2.0), 0).map(|bits| bits as u32),
            Some(0x7f80_0000)
        );
        assert_eq!(Product.apply(ComplexF64, complex(1.0, 2.0), complex(3.0, 4.0), 0), Some(complex(-5.0, 10.0)));
        assert_eq!(LogicalXor.apply(ComplexF64, complex(0.0, 2.0), 0, 0), Some(complex(1.0, 0.0)));
    }
}

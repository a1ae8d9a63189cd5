//! Declares mirrors of C structs and constants. A test gives the same declarations to another macro of this name,
//! which has a C compiler check each size, offset and value against the headers.
//!
//! A field has its C name unless it names a member path; the path `""` stands for members that are not used.

macro_rules! c_layout {
    (
        $(const $constant:ident: $kind:ty = $value:expr;)*
        $(struct $name:ident = $c_name:literal $(($prefix:ident))? {
            $($field:ident $(= $path:literal)?: $type:ty,)*
        })*
    ) => {
        $(pub(crate) const $constant: $kind = $value;)*
        $(
            #[repr(C)]
            #[derive(Clone, Copy, zerocopy::FromZeros)]
            #[allow(dead_code, reason = "the other side of the interface uses the fields")]
            pub(crate) struct $name {
                $(pub(crate) $field: $type,)*
            }
        )*
    };
}

//! Turns each declared constant, struct and field into a static assertion in C.

use std::mem::offset_of;

pub(crate) fn size_of_field<S, F>(_: fn(&S) -> &F) -> usize {
    size_of::<F>()
}

macro_rules! c_layout {
    (
        $(const $constant:ident: $kind:ty = $value:expr;)*
        $(struct $name:ident = $c_name:literal $(($prefix:ident))? {
            $($field:ident $(= $path:literal)?: $type:ty,)*
        })*
    ) => {
        $(
            #[repr(C)]
            pub(crate) struct $name {
                $($field: $type,)*
            }
        )*

        pub(crate) fn claims() -> Vec<String> {
            let mut claims = vec![$(format!("{} == {}", stringify!($constant), { const VALUE: $kind = $value; VALUE }),)*];
            $(
                let relation = *["==" $(, { stringify!($prefix); ">=" })?].last().unwrap();
                claims.push(format!("sizeof(struct {}) {relation} {}", $c_name, size_of::<$name>()));
                $(
                    let path = *[stringify!($field) $(, $path)?].last().unwrap();
                    if !path.is_empty() {
                        let size = super::size_of_field(|value: &$name| &value.$field);
                        claims.push(format!("FIELD({}, {path}, {}, {size})", $c_name, super::offset_of!($name, $field)));
                    }
                )*
            )*
            claims
        }
    };
}

#[path = "../../src/verbs/device/library/abi.rs"]
mod library;
#[path = "../../src/verbs/rxe/abi.rs"]
mod rxe;
#[path = "../../src/verbs/device/uverbs/abi.rs"]
mod uverbs;

const PRELUDE: &str = "
#include <infiniband/mlx5dv.h>
#include <stddef.h>
#include <rdma/rdma_user_rxe.h>
#define FIELD(s, f, offset, size) (offsetof(struct s, f) == offset && sizeof(((struct s *)0)->f) == size)
#define SAME(a, b, f) FIELD(a, f, offsetof(struct b, f), sizeof(((struct b *)0)->f))
int main(void) {}
";

#[test]
fn every_declaration_matches_the_headers() {
    let mut claims = [library::claims(), rxe::claims(), uverbs::claims()].concat();
    // Where the driver uses one struct for two.
    let completion = ["wr_id", "status", "opcode", "byte_len", "qp_num", "wc_flags"];
    claims.extend(completion.map(|field| format!("SAME(ibv_wc, ib_uverbs_wc, {field})")));
    claims.push("offsetof(struct ibv_wc, imm_data) == offsetof(struct ib_uverbs_wc, ex.imm_data)".into());
    claims.push("sizeof(struct ibv_wc) == sizeof(struct ib_uverbs_wc)".into());
    let creation = ["qp_context", "send_cq", "recv_cq", "srq", "cap", "qp_type", "sq_sig_all"];
    claims.extend(creation.map(|field| format!("SAME(ibv_qp_init_attr, ibv_qp_init_attr_ex, {field})")));
    claims.push(format!("offsetof(struct ibv_port_attr, flags) < {}", size_of::<library::PortInfo>()));

    let assertions: String = claims.iter().map(|claim| format!("_Static_assert({claim}, \"{claim}\");\n")).collect();
    crate::compile("verbs_layouts", &format!("{PRELUDE}{assertions}"));
    println!("{} claims hold", claims.len());
}

//! Has the C compiler compare every size, offset and constant that we declare with libfabric's headers:
//! those under `$LIBFABRIC_INCLUDE`, or else the system's.

#[allow(dead_code)]
#[path = "../src/abi/mod.rs"]
mod abi;

use std::io::Write;
use std::process::{Command, Output, Stdio};

use abi::{Fact, Holds};
use ringfab::raw::{AtomicOp, CompletionFlags, Datatype};

const HEADERS: &str = "fabric fi_atomic fi_cm fi_collective fi_domain fi_endpoint fi_eq fi_errno fi_rma fi_tagged \
                       fi_trigger providers/fi_log providers/fi_prov";

fn assertion(fact: &Fact) -> String {
    let (expression, value) = (fact.expression.replace("r#", ""), fact.value);
    let check = |relation| format!("_Static_assert((uint64_t)({expression}) {relation} {value}ull, \"{expression}\");");
    match fact.holds {
        Holds::Always => check("=="),
        Holds::SinceVersion2 => format!("#if FI_MAJOR_VERSION >= 2\n{}\n#endif", check("==")),
        Holds::AsPrefix => {
            format!(
                "#if FI_MAJOR_VERSION == 1 && FI_MINOR_VERSION == 17\n{}\n#else\n{}\n#endif",
                check("=="),
                check(">=")
            )
        }
    }
}

fn compile<'a>(facts: impl Iterator<Item = &'a Fact>) -> Output {
    let directory = std::env::var("LIBFABRIC_INCLUDE").unwrap_or_else(|_| "/usr/include".into());
    let includes = HEADERS.split_whitespace().map(|header| format!("#include \"{directory}/rdma/{header}.h\""));
    let source = includes.chain(facts.map(assertion)).collect::<Vec<_>>().join("\n");
    let mut compiler = Command::new("cc")
        .args(["-I", &directory, "-w", "-fsyntax-only", "-xc", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("this test needs a C compiler");
    let mut input = compiler.stdin.take().unwrap();
    std::thread::spawn(move || input.write_all(source.as_bytes()));
    compiler.wait_with_output().unwrap()
}

#[test]
fn every_declaration_matches_the_headers() {
    use abi::*;
    let facts = [CONSTANTS, LATER_CONSTANTS, TABLES, OBJECTS, ATTRIBUTES, GROWING, OPERATIONS, ENTRIES, LATER_FIELDS];
    let output = compile(facts.into_iter().flatten());
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn the_numbers_that_pass_untranslated_are_those_of_the_headers() {
    macro_rules! facts {
        ($($name:ident = $value:expr,)*) => {
            [$(Fact { expression: stringify!($name), value: $value as u64, holds: Holds::Always }),*]
        };
    }
    let facts = facts! {
        FI_INT8 = Datatype::I8,
        FI_UINT8 = Datatype::U8,
        FI_INT16 = Datatype::I16,
        FI_UINT16 = Datatype::U16,
        FI_INT32 = Datatype::I32,
        FI_UINT32 = Datatype::U32,
        FI_INT64 = Datatype::I64,
        FI_UINT64 = Datatype::U64,
        FI_FLOAT = Datatype::F32,
        FI_DOUBLE = Datatype::F64,
        FI_FLOAT_COMPLEX = Datatype::ComplexF32,
        FI_DOUBLE_COMPLEX = Datatype::ComplexF64,
        FI_INT128 = Datatype::I128,
        FI_UINT128 = Datatype::U128,
        FI_MIN = AtomicOp::Min,
        FI_MAX = AtomicOp::Max,
        FI_SUM = AtomicOp::Sum,
        FI_PROD = AtomicOp::Product,
        FI_LOR = AtomicOp::LogicalOr,
        FI_LAND = AtomicOp::LogicalAnd,
        FI_BOR = AtomicOp::Or,
        FI_BAND = AtomicOp::And,
        FI_LXOR = AtomicOp::LogicalXor,
        FI_BXOR = AtomicOp::Xor,
        FI_ATOMIC_READ = AtomicOp::Read,
        FI_ATOMIC_WRITE = AtomicOp::Write,
        FI_CSWAP = AtomicOp::SwapIfEqual,
        FI_CSWAP_NE = AtomicOp::SwapIfNotEqual,
        FI_CSWAP_LE = AtomicOp::SwapIfLessOrEqual,
        FI_CSWAP_LT = AtomicOp::SwapIfLess,
        FI_CSWAP_GE = AtomicOp::SwapIfGreaterOrEqual,
        FI_CSWAP_GT = AtomicOp::SwapIfGreater,
        FI_MSWAP = AtomicOp::MaskedSwap,
        FI_MSG = CompletionFlags::MESSAGE.bits(),
        FI_RMA = CompletionFlags::RMA.bits(),
        FI_TAGGED = CompletionFlags::TAGGED.bits(),
        FI_ATOMIC = CompletionFlags::ATOMIC.bits(),
        FI_READ = CompletionFlags::READ.bits(),
        FI_WRITE = CompletionFlags::WRITE.bits(),
        FI_RECV = CompletionFlags::RECEIVE.bits(),
        FI_SEND = CompletionFlags::SEND.bits(),
        FI_REMOTE_READ = CompletionFlags::REMOTE_READ.bits(),
        FI_REMOTE_WRITE = CompletionFlags::REMOTE_WRITE.bits(),
        FI_MULTI_RECV = CompletionFlags::RELEASED.bits(),
        FI_REMOTE_CQ_DATA = CompletionFlags::HAS_DATA.bits(),
    };
    let output = compile(facts.iter());
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn a_wrong_declaration_is_noticed() {
    let output = compile([Fact { expression: "FI_TAGGED", value: 9, holds: Holds::Always }].iter());
    assert!(String::from_utf8_lossy(&output.stderr).contains("static assertion failed"));
}

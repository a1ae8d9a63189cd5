//! The sizes that the library is built with, and the text of `ringfab_sizes.h`.

use ringfab::device::{Budget, WatchBlock};
use ringfab_core::{SetSlot, Slot};

use crate::completion::Completion;
use crate::counter::Counter;
use crate::endpoint::Endpoint;
use crate::poll_set::{PollSet, PollSetRoom};
use crate::queue::{Queue, QueueRoom};
use crate::waiting::BatchRoom;

pub(crate) const PEERS: usize = chosen(option_env!("RINGFAB_PEERS"), 2);
pub(crate) const OPERATIONS: usize = chosen(option_env!("RINGFAB_OPERATIONS"), 40);
pub(crate) const CELLS: usize = chosen(option_env!("RINGFAB_CELLS"), 4);
pub(crate) const OBJECTS: usize = chosen(option_env!("RINGFAB_OBJECTS"), 2);
pub(crate) const EARLY_MESSAGES: Option<usize> = match chosen(option_env!("RINGFAB_EARLY"), 0) {
    0 => None,
    early => Some(early),
};
pub(crate) const BUDGET: Option<Budget> = match cfg!(feature = "budget") {
    true => Some(Budget::new(
        chosen(option_env!("RINGFAB_BUDGET_FRAMES"), 8) as _,
        chosen(option_env!("RINGFAB_BUDGET_BYTES"), 4096) as _,
        chosen(option_env!("RINGFAB_BUDGET_TRIGGERS"), 4) as _,
    )),
    false => None,
};

/// One alignment for all objects is easier to get right.
pub(crate) const ALIGNMENT: usize = align_of::<(Queue, Counter, PollSet, Endpoint, Slot<Completion>)>();

const fn chosen(text: Option<&str>, default: usize) -> usize {
    let Some(text) = text else { return default };
    match usize::from_str_radix(text, 10) {
        Ok(number) => number,
        Err(_) => panic!("a size must be a decimal number"),
    }
}

const DEFINITIONS: &[(&str, usize)] = &[
    ("PEERS", PEERS),
    ("OPERATIONS", OPERATIONS),
    ("CELLS", CELLS),
    ("OBJECTS", OBJECTS),
    #[cfg(feature = "rma")]
    ("WITH_RMA", 1),
    #[cfg(feature = "triggers")]
    ("WITH_TRIGGERS", 1),
    #[cfg(feature = "budget")]
    ("WITH_BUDGET", 1),
    #[cfg(feature = "dma")]
    ("WITH_DMA", 1),
    #[cfg(not(target_has_atomic = "ptr"))]
    ("NEEDS_CRITICAL", 1),
    ("ALIGNMENT", ALIGNMENT),
    ("COUNTER_BYTES", size_of::<Counter>()),
    ("ENDPOINT_BYTES", size_of::<Endpoint>()),
    ("QUEUE_HEAD_BYTES", QueueRoom::HEAD),
    ("QUEUE_SLOT_BYTES", size_of::<Slot<Completion>>()),
    ("POLL_SET_HEAD_BYTES", PollSetRoom::HEAD),
    ("POLL_SET_SLOT_BYTES", size_of::<SetSlot>()),
    ("SPARES_HEAD_BYTES", BatchRoom::HEAD),
    ("SPARES_SLOT_BYTES", size_of::<WatchBlock>()),
];

const LINE: usize = 52;

/// Only the compiler knows the sizes on the target, and no program can run there to print them. So `capi/build` finds
/// this text in the library. No image refers to it, and the linker drops it.
#[unsafe(export_name = "ringfab_sizes_text")]
static TEXT: [[u8; LINE]; DEFINITIONS.len()] = {
    let mut text = [[b' '; LINE]; _];
    let mut index = 0;
    while index < text.len() {
        let (line, (name, mut value)) = (&mut text[index], DEFINITIONS[index]);
        let (start, rest) = line.split_at_mut(16);
        start.copy_from_slice(b"#define RINGFAB_");
        rest.split_at_mut(name.len()).0.copy_from_slice(name.as_bytes());
        let mut at = LINE - 1;
        line[at] = b'\n';
        while at == LINE - 1 || value > 0 {
            at -= 1;
            line[at] = b'0' + (value % 10) as u8;
            value /= 10;
        }
        index += 1;
    }
    text
};

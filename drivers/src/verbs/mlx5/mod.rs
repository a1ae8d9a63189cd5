//! The ring format of NVIDIA ConnectX and BlueField devices. **No hardware has run it.**
//!
//! It is checked against the helpers and structs of `infiniband/mlx5dv.h`, and against a software device. The layouts
//! here hold what `mlx5dv_init_obj` reports, or plain addresses in firmware. Create the queue pair as a reliable one,
//! without scatter-to-CQE or entry signatures, and the completion ring without compression.

mod completions;
mod work;

pub use completions::{CompletionLayout, Completions};
pub use work::{Work, WorkLayout};

//! The way out: from a post to its record, and from the records to frames.

mod prepare;
mod route;
mod transmitter;

pub(super) use prepare::{Prepare, atomic_len};
pub(super) use route::Routes;
pub(super) use transmitter::{Transmitter, header_of, may_leave_whole};

use super::budget::{Account, Budget};
use super::op::{Action, Request};
use crate::Storage;

/// Gives back the cells that a request holds.
#[inline]
pub(super) fn release_copies<S: Storage>(request: &mut Request, budget: &mut Budget<S>) {
    budget.give_back(Account::Copies, request.body.take_copy());
    if !S::MINIMAL
        && let Action::OneSided { extension, .. } = &mut request.action
    {
        budget.give_back(Account::Copies, extension.take());
    }
}

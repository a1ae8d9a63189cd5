//! Why a queue pair cannot go on.

use core::fmt;

use ringfab_core::Fault;

use crate::verbs::{PostError, Status};

#[derive(Clone, Copy, Debug)]
pub(in crate::verbs) enum Failure {
    Device(Status),
    /// What the peer did.
    Protocol(&'static str),
}

impl Failure {
    pub(super) fn fault(self) -> Fault {
        match self {
            Self::Protocol(_) | Self::Device(Status::Length | Status::NoReceive) => Fault::Protocol,
            Self::Device(Status::RemoteAccess) => Fault::BadKey,
            Self::Device(Status::NoAnswer) => Fault::Unreachable,
            Self::Device(Status::Flushed | Status::RemoteFailure) => Fault::Reset,
            Self::Device(Status::Protection | Status::Device) => Fault::Io,
        }
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self::Device(status)
    }
}

/// Room and length are checked before each post, so only the device can refuse one.
impl From<PostError> for Failure {
    fn from(error: PostError) -> Self {
        Self::Device(if let PostError::Failed(status) = error { status } else { Status::Device })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Device(status) => status.fmt(out),
            Self::Protocol(what) => write!(out, "the peer broke the protocol: {what}"),
        }
    }
}

impl core::error::Error for Failure {}

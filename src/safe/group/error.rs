//! Why a group could not form, or has ended.

use std::sync::Arc;
use std::{fmt, io};

use crate::{Error, Fault, PostError, SetupError, WaitError};

/// The most absent ranks that a message spells out.
const RANKS_SHOWN: usize = 16;

/// Why a [`Group`](crate::Group) could not form, or has ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum GroupError {
    /// These members had not joined by the deadline.
    #[non_exhaustive]
    Absent {
        /// Their ranks, in order.
        ranks: Vec<usize>,
    },
    /// A member died, left or could not be reached while it was needed.
    #[non_exhaustive]
    Lost {
        /// Its rank.
        rank: usize,
        /// How its link ended.
        fault: Fault,
    },
    /// Two members called different operations, or gave different lengths, roots or types to reduce.
    #[non_exhaustive]
    Mismatch {
        /// Their ranks.
        ranks: [usize; 2],
        /// What each called, in words.
        calls: [String; 2],
    },
    /// A member's deadline passed in a collective operation.
    #[non_exhaustive]
    TimedOut {
        /// Its rank.
        rank: usize,
        /// The member that it was waiting for, which may have been waiting for another.
        awaited: usize,
    },
    /// A member dropped an operation's future, or had an error of its own.
    #[non_exhaustive]
    Abandoned {
        /// Its rank.
        rank: usize,
    },
    /// The launcher or the meeting place is of no use, for the reason given.
    Launch(String),
    /// An argument is wrong, for the reason given.
    Invalid(&'static str),
    /// This process could not open an endpoint, post or wait.
    Local(Arc<Error>),
}

impl fmt::Display for GroupError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent { ranks } => {
                let mut shown: Vec<_> = ranks.iter().take(RANKS_SHOWN).map(|rank| format!("rank {rank}")).collect();
                shown.extend((ranks.len() > RANKS_SHOWN).then(|| format!("and {} more", ranks.len() - RANKS_SHOWN)));
                write!(out, "{} did not join the group in time", shown.join(", "))
            }
            Self::Lost { rank, fault } => write!(out, "the group lost rank {rank}: {fault}"),
            Self::Mismatch { ranks, calls } => {
                write!(out, "rank {} called {}, but rank {} called {}", ranks[0], calls[0], ranks[1], calls[1])
            }
            Self::TimedOut { rank, awaited } => write!(out, "rank {rank} timed out waiting for rank {awaited}"),
            Self::Abandoned { rank } => write!(out, "rank {rank} gave up on a collective operation"),
            Self::Launch(reason) => write!(out, "cannot join the group: {reason}"),
            Self::Invalid(reason) => out.write_str(reason),
            Self::Local(error) => write!(out, "this member of the group failed: {error}"),
        }
    }
}

impl std::error::Error for GroupError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Lost { fault, .. } => Some(fault),
            Self::Local(error) => Some(&**error),
            _ => None,
        }
    }
}

macro_rules! local {
    ($($type:ty),*) => {$(
        impl From<$type> for GroupError {
            fn from(error: $type) -> Self {
                Self::Local(Arc::new(error.into()))
            }
        }
    )*};
}

local!(Error, SetupError, PostError, WaitError);

impl From<GroupError> for io::Error {
    fn from(error: GroupError) -> Self {
        let kind = match error {
            GroupError::Absent { .. } | GroupError::TimedOut { .. } => io::ErrorKind::TimedOut,
            GroupError::Lost { .. } | GroupError::Abandoned { .. } => io::ErrorKind::ConnectionAborted,
            GroupError::Mismatch { .. } | GroupError::Invalid(_) => io::ErrorKind::InvalidInput,
            GroupError::Launch(_) | GroupError::Local(_) => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

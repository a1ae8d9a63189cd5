//! What a queue pair's packets carry beside the address: partition key, service level and traffic class.

use std::path::Path as FilePath;
use std::sync::Arc;
use std::{fmt, fs};

use crate::verbs::domain::Adapter;
use crate::verbs::select::SYSFS;
use crate::verbs::{Addressing, Partition, Settings};

/// A partition's number, and in the top bit whether its holder is a full member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Key(pub(super) u16);

impl Key {
    /// RoCE has no other.
    pub(super) const DEFAULT: Self = Self(0xffff);

    fn partition(self) -> u16 {
        self.0 & 0x7fff
    }

    fn is_full_member(self) -> bool {
        self.0 & 0x8000 != 0
    }

    /// Two limited members cannot talk.
    fn reaches(self, other: Self) -> bool {
        self.partition() == other.partition() && (self.is_full_member() || other.is_full_member())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:#06x}", self.0)
    }
}

/// A key and its index in the port's table.
type Entry = (u16, Key);

fn list(entries: &[Entry]) -> String {
    let keys: Vec<_> = entries.iter().map(|(index, key)| format!("{key} at index {index}")).collect();
    if keys.is_empty() { "none".into() } else { keys.join(", ") }
}

/// A port's table of partition keys. One that cannot be read is taken to hold the default.
pub(super) fn read_table(adapter: &Adapter) -> Vec<u16> {
    let (device, port) = (&adapter.source.device, adapter.source.port);
    let folder = FilePath::new(SYSFS).join(format!("infiniband/{device}/ports/{port}/pkeys"));
    let read = |index: u16| {
        let text = fs::read_to_string(folder.join(index.to_string())).ok()?;
        u16::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok()
    };
    let table: Vec<_> = (0..u16::MAX).map_while(read).collect();
    if table.is_empty() { vec![Key::DEFAULT.0] } else { table }
}

#[derive(Clone)]
pub(in crate::verbs) struct Path {
    /// The keys that the settings allow, full members' first. There is at least one.
    keys: Arc<[Entry]>,
    chosen: Entry,
    pub(in crate::verbs) service_level: u8,
    pub(in crate::verbs) traffic_class: u8,
    pub(super) requires_grh: bool,
}

impl Path {
    /// Fails if a peer could not accept what the port says of itself, or the settings do not fit it.
    pub(super) fn new(adapter: &Adapter, table: &[u16], settings: &Settings) -> Result<Self, String> {
        let (source, limits) = (&adapter.source, adapter.limits);
        if !limits.are_usable() {
            return Err(format!("it reports limits that cannot be used: {limits:?}"));
        }
        let valid: Vec<Entry> =
            (0..=u16::MAX).zip(table.iter().copied().map(Key)).filter(|(_, key)| key.partition() != 0).collect();
        let mut keys = valid.clone();
        keys.retain(|&(index, key)| match settings.partition {
            None => true,
            Some(Partition::Key(wanted)) => key.partition() == Key(wanted).partition(),
            Some(Partition::Index(wanted)) => index == wanted,
        });
        keys.sort_by_key(|(_, key)| !key.is_full_member());
        let Some(&chosen) = keys.first() else {
            let wanted = settings.partition.map(|wanted| format!(" {wanted}")).unwrap_or_default();
            return Err(format!("it has no partition key{wanted}; it has {}", list(&valid)));
        };
        let is_infiniband = source.addressing == Addressing::InfiniBand;
        Ok(Self {
            keys: keys.into(),
            chosen,
            service_level: settings.service_level,
            traffic_class: settings.traffic_class,
            // Only the first GID is implied by a LID.
            requires_grh: is_infiniband && (source.gid_index != 0 || adapter.device.requires_grh(source.port)),
        })
    }

    pub(super) fn key(&self) -> Key {
        self.chosen.1
    }

    pub(in crate::verbs) fn key_index(&self) -> u16 {
        self.chosen.0
    }

    /// Chooses a key that reaches the peer's. If there is none the choice stands, and the error says why.
    pub(super) fn meet(&mut self, peer: Key) -> Result<(), String> {
        self.chosen = *self.keys.iter().find(|(_, key)| key.reaches(peer)).ok_or_else(|| {
            if self.keys.iter().any(|(_, key)| key.partition() == peer.partition()) {
                format!("both ports are limited members of the partition {peer}")
            } else {
                format!("no common partition key: the peer uses {peer}, and we may use {}", list(&self.keys))
            }
        })?;
        Ok(())
    }

    /// A peer that tells no key uses the first in its table, so ours is the best guess if the settings allow it.
    pub(super) fn meet_untold(&mut self) {
        self.chosen = self.keys.iter().copied().find(|&(index, _)| index == 0).unwrap_or(self.chosen);
    }

    /// An offer has no room for a key other than the default but in its first sequence number, which is arbitrary.
    pub(super) fn first_sequence(&self, random: u32) -> u32 {
        if self.key() == Key::DEFAULT { random } else { random << 16 | u32::from(self.key().0) }
    }
}

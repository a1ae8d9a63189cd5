//! What a client tells the server before each measurement.

use std::time::Duration;

use ringfab::Buffer;

/// The payload of a `Hello`: three little-endian 64-bit words.
#[derive(Clone, Copy)]
pub struct Hello {
    /// The length of the messages to come.
    pub size: usize,
    /// How long the measurement lasts, and so how long a spinning server should stay awake.
    pub time: Duration,
    /// Whether the client wants a region of `size` bytes.
    pub wants_region: bool,
}

impl Hello {
    pub const LEN: usize = 24;

    pub fn encode(self) -> Buffer {
        let words = [self.size as u64, self.time.as_millis() as u64, self.wants_region.into()];
        Buffer::from_values(&words.map(u64::to_le))
    }

    pub fn decode(payload: &[u8]) -> Option<Self> {
        let [size, millis, wants_region] = payload.as_chunks().0.first_chunk()?.map(u64::from_le_bytes);
        let time = Duration::from_millis(millis).min(Duration::from_secs(3600));
        Some(Self { size: size.try_into().ok()?, time, wants_region: wants_region != 0 })
    }
}

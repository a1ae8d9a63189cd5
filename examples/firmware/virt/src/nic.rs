//! A virtio network card as a smoltcp device.
#![allow(unsafe_code)]

use smoltcp::phy::{self, DeviceCapabilities};
use smoltcp::time::Instant;
use smoltcp::wire::EthernetAddress;
use static_cell::ConstStaticCell;
use virtio_drivers::device::net::VirtIONetRaw;
use virtio_drivers::transport::DeviceType;
use virtio_drivers::transport::mmio::MmioTransport;

use crate::machine;
use crate::virtio::{self, Identity};

const QUEUE_LEN: usize = 32;
const MAX_FRAME: usize = 1514;
const BUFFER_LEN: usize = 1536;

type Driver = VirtIONetRaw<Identity, MmioTransport<'static>, QUEUE_LEN>;

/// The machine's network card. A packet that arrives ends the first core's sleep.
pub struct Nic {
    driver: Driver,
    /// Each is with the device, under the token that is its index, except while it is copied to `frame`.
    buffers: &'static mut [[u8; BUFFER_LEN]; QUEUE_LEN],
    frame: [u8; BUFFER_LEN],
}

impl Nic {
    /// Starts the card, if there is one and this is the first call.
    pub fn take() -> Option<Self> {
        static BUFFERS: ConstStaticCell<[[u8; BUFFER_LEN]; QUEUE_LEN]> = ConstStaticCell::new([[0; _]; _]);
        let (slot, transport) = virtio::take(DeviceType::Network)?;
        let mut nic = Self { driver: Driver::new(transport).ok()?, buffers: BUFFERS.try_take()?, frame: [0; _] };
        (0..QUEUE_LEN as u16).for_each(|token| nic.offer(token));
        machine::enable_virtio_interrupt(slot);
        Some(nic)
    }

    /// The card's own address.
    pub fn address(&self) -> EthernetAddress {
        EthernetAddress(self.driver.mac_address())
    }

    fn offer(&mut self, token: u16) {
        // SAFETY: the buffer is static, and is not touched until the device hands its token back.
        let given = unsafe { self.driver.receive_begin(&mut self.buffers[usize::from(token)]) };
        assert_eq!(given, Ok(token));
    }
}

/// A frame that has arrived.
pub struct Received<'a>(&'a [u8]);

impl phy::RxToken for Received<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

/// Leave to send one frame.
pub struct Sender<'a>(&'a mut Driver);

impl phy::TxToken for Sender<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        let frame = &mut [0; MAX_FRAME][..len];
        let result = write(frame);
        // A frame that the card refuses is a lost packet, which TCP sends again.
        let _ = self.0.send(frame);
        result
    }
}

impl phy::Device for Nic {
    type RxToken<'a> = Received<'a>;
    type TxToken<'a> = Sender<'a>;

    fn receive(&mut self, _: Instant) -> Option<(Received<'_>, Sender<'_>)> {
        // Lower the interrupt before the last look, so that a later frame raises it again.
        let token = self.driver.poll_receive().or_else(|| {
            self.driver.ack_interrupt();
            self.driver.poll_receive()
        })?;
        let buffer = &mut self.buffers[usize::from(token)];
        // SAFETY: this is the buffer that was offered under the token.
        let (header, len) = unsafe { self.driver.receive_complete(token, buffer) }.unwrap_or((0, 0));
        self.frame[..len].copy_from_slice(&buffer[header..][..len]);
        self.offer(token);
        Some((Received(&self.frame[..len]), Sender(&mut self.driver)))
    }

    fn transmit(&mut self, _: Instant) -> Option<Sender<'_>> {
        Some(Sender(&mut self.driver))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.max_transmission_unit = MAX_FRAME;
        capabilities
    }
}

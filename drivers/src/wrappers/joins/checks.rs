//! The readers of offers and joins under any bytes, for the fuzz target and a seeded test.

use ringfab_core::link::Link;
use zerocopy::FromZeros;

use super::handshake::{Credentials, Handshake, Turn};
use super::wire::{KNOCK, KNOWN, Knock, Purpose, Rails};
use super::{Arrival, Arrived, Rail, Secret, pairing};
use crate::Loopback;
use crate::wrappers::agreement::Terms;
use crate::wrappers::{Layers, MAX_RAILS};

/// What one side writes is there for it to read, or for a test to carry across.
pub(super) type Wire = Loopback<2048>;

pub(super) fn credentials(is_leader: bool) -> Credentials {
    let rails = Rails::of([([10, 0, 1, 2], 7000).into()].into_iter());
    Credentials { secret: Secret::new([7; 32]), peers_name: [9; 16], is_leader, encrypts: false, rails }
}

/// Reads `bytes` as an offer, a knock, a reply and a seal.
///
/// # Panics
/// If any passes for the peer's, or more is agreed than was offered.
pub fn joins(bytes: &[u8]) {
    let Some((&choices, bytes)) = bytes.split_first() else { return };
    let (ours, piece) = (credentials(choices & 1 == 0), usize::from(choices >> 2) + 1);
    let after = |start: &[u8]| [if choices & 2 == 0 { start } else { &[] }, bytes].concat();

    let layers = Layers::RESUME.with(Layers::STRIPE, true);
    if let Ok(Some(offer)) = Terms::parse(&after(b"W"))
        && let Ok((agreed, streams)) = offer.meet(layers, 4, 2)
    {
        assert!(layers.has(agreed) && offer.layers.has(agreed) && (1..=4).contains(&streams));
        assert!(offer.home.get().is_none_or(|home| home.port() != 0));
    }

    let (mut arrival, mut wire, knock) = (Arrival::new(), Wire::new(), after(&KNOCK));
    let mut arrive = |piece| arrival.read(wire.write_whole(piece, &[]).then_some(&mut wire)?).ok()?;
    match knock.chunks(piece).find_map(&mut arrive) {
        Some(Arrived::Join(knock)) => {
            let rail = Rail { address: ([10, 0, 1, 1], 1).into(), prefix: choices, device: None };
            assert!(!ours.is_peers(&knock) && knock.rails.get().len() <= MAX_RAILS);
            assert_eq!(pairing::pair(&[rail], &knock.rails.get()).len(), 1);
        }
        Some(Arrived::Other(start)) => assert!(knock.starts_with(start)),
        None => assert!(knock.len() < size_of::<Knock>()),
    }

    let mut dialler = Handshake::knock(Wire::new(), &ours, Purpose::Resume, 1, 0).expect("nothing can fail");
    dialler.send_knock().expect("there is room");
    let answerer = Handshake::reply(Wire::new(), &ours, &Knock::new_zeroed()).expect("there is room");
    for (mut handshake, bytes) in [(dialler, after(&KNOWN)), (answerer, after(&[]))] {
        handshake.link.consume(usize::MAX);
        let mut turns = bytes.chunks(piece).map(|piece| {
            handshake.link.write(piece, &[]);
            handshake.advance(&ours)
        });
        let end = turns.find(|turn| !matches!(turn, Ok(Turn::Wait)));
        assert!(matches!(end, None | Some(Err(_) | Ok(Turn::Stranger))));
    }
}

//! The bytes by which a local peer is told to map a region, written out from `docs/protocol.md`. None may ever change.
#![allow(unsafe_code)]

use std::num::NonZeroU64;

use ringfab_providers::{Access, RegionConfig};

use crate::elastic::Scene;
use crate::hostile::mock::header;

const RELEASED: u8 = 27;
const MAPS: u8 = 32;

#[test]
fn golden_notice_of_a_mapping_goes_ahead_of_the_answer_and_only_to_a_peer_that_maps() {
    for (features, notice) in [(RELEASED | MAPS, header([19, 0, 0, 0], 0, 0, 0)), (RELEASED, vec![])] {
        let (mut memory, mut config) = (*b"ab", RegionConfig::default());
        let mut scene = Scene::greet_with_mapper(features);
        (config.access, config.key) = (Access::READ, Some(0x4b));
        // SAFETY: the memory outlives the scene.
        let (region, _) = unsafe { scene.node.engine.register(memory.as_mut_ptr(), 2, &config) }.unwrap();
        scene.node.engine.share_region(region, NonZeroU64::MIN);
        let read = [header([16, 0, 0, 0], 2, 7, 0), [0, 0x4b].map(u64::to_le_bytes).concat()].concat();
        assert_eq!(scene.answer(&read), [notice, header([18, 0, 0, 0], 2, 7, 0), b"ab".to_vec()].concat());
        assert_eq!(scene.hangs_up_on(&header([19, 0, 0, 0], 0, 0, 0)), features == RELEASED);
    }
}

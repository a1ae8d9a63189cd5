//! The checks of the fuzz targets, on seeded bytes.

use crate::hostile;
use crate::seeds::for_each_seed;
use crate::sim::Random;

#[test]
fn bad_frames_close_one_link_and_harm_nothing() {
    for_each_seed(300, |seed| hostile::frames(&Random::new(seed).bytes(1500)));
}

#[test]
fn a_mangled_handshake_lets_nobody_in_and_keeps_nobody_out() {
    for_each_seed(300, |seed| hostile::handshake(&Random::new(seed).bytes(1000)));
}

#[test]
fn any_calls_under_corrupted_traffic_leave_the_pools_whole() {
    for_each_seed(300, |seed| hostile::whole_engine(&Random::new(seed).bytes(2000)));
}

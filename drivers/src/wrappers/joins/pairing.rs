//! Which of the peer's rails each of ours leads to.

use std::net::SocketAddr;

use crate::os::socket::common_bits;

/// One of this host's rails.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Rail {
    /// With the port that takes joins, once there is one.
    pub(crate) address: SocketAddr,
    pub(crate) prefix: u8,
    /// The interface that its packets must take, unless it is a loopback.
    pub(crate) device: Option<String>,
}

impl Rail {
    pub(crate) fn shares_subnet_with(&self, other: SocketAddr) -> bool {
        common_bits(self.address.ip(), other.ip()) >= Some(self.prefix.into())
    }
}

/// For each of `ours`, the least used of `theirs` on its subnet. Those left over on both sides are taken to be
/// routed, and are paired in order.
pub(super) fn pair(ours: &[Rail], theirs: &[SocketAddr]) -> Vec<Option<SocketAddr>> {
    let mut uses = vec![0; theirs.len()];
    let mut take = |fits: &dyn Fn(SocketAddr, u32) -> bool| {
        let at = (0..theirs.len()).filter(|&at| fits(theirs[at], uses[at])).min_by_key(|&at| uses[at])?;
        uses[at] += 1;
        Some(theirs[at])
    };
    let mut pairs: Vec<_> = ours.iter().map(|rail| take(&|far, _| rail.shares_subnet_with(far))).collect();
    for (rail, pair) in ours.iter().zip(&mut pairs).filter(|(_, pair)| pair.is_none()) {
        let kind = |address: SocketAddr| (address.is_ipv4(), address.ip().is_loopback());
        let is_routed = |far| !ours.iter().any(|rail| rail.shares_subnet_with(far));
        *pair = take(&|far, uses| uses == 0 && kind(far) == kind(rail.address) && is_routed(far));
    }
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paired(ours: &str, theirs: &str) -> String {
        let addresses = |list: &str| list.split(' ').map(|ip| SocketAddr::new(ip.parse().unwrap(), 1)).collect();
        let [ours, theirs]: [Vec<_>; 2] = [ours, theirs].map(addresses);
        let ours: Vec<_> = ours.into_iter().map(|address| Rail { address, prefix: 24, device: None }).collect();
        let show = |far: &Option<SocketAddr>| far.map_or("-".into(), |far| far.ip().to_string());
        pair(&ours, &theirs).iter().map(show).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn rails_pair_by_subnet_whatever_their_order() {
        assert_eq!(paired("10.0.1.1 10.0.2.1 10.0.3.1", "10.0.2.2 10.0.1.2"), "10.0.1.2 10.0.2.2 -");
    }

    #[test]
    fn rails_on_one_subnet_spread_over_the_peers() {
        assert_eq!(paired("10.0.1.1 10.0.1.2 10.0.1.3", "10.0.1.8 10.0.1.9"), "10.0.1.8 10.0.1.9 10.0.1.8");
    }

    #[test]
    fn routed_rails_pair_in_order_within_their_family() {
        assert_eq!(paired("10.1.1.1 10.0.2.1 10.1.3.1", "fd00::1 10.0.2.2 10.2.1.1"), "10.2.1.1 10.0.2.2 -");
    }
}

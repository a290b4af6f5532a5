//! Tells which addresses belong to the public internet, by IANA's special-purpose registries.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::Ipv4Net;

const fn network(octets: [u8; 4], prefix_length: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::from_octets(octets), prefix_length)
}

const SPECIAL_V4: [Ipv4Net; 14] = [
    network([0, 0, 0, 0], 8),       // this network
    network([10, 0, 0, 0], 8),      // private
    network([100, 64, 0, 0], 10),   // carrier-grade NAT
    network([127, 0, 0, 0], 8),     // loopback
    network([169, 254, 0, 0], 16),  // link-local
    network([172, 16, 0, 0], 12),   // private
    network([192, 0, 0, 0], 24),    // protocol assignments
    network([192, 0, 2, 0], 24),    // documentation
    network([192, 88, 99, 0], 24),  // 6to4 relays
    network([192, 168, 0, 0], 16),  // private
    network([198, 18, 0, 0], 15),   // benchmarks
    network([198, 51, 100, 0], 24), // documentation
    network([203, 0, 113, 0], 24),  // documentation
    network([224, 0, 0, 0], 3),     // multicast, reserved and broadcast
];

pub fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    !SPECIAL_V4.iter().any(|network| network.contains(&address))
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    match address.segments() {
        // IPv4-mapped, NAT64 and 6to4 addresses each hold an IPv4 address, which decides.
        [0, 0, 0, 0, 0, 0xFFFF, high, low]
        | [0x64, 0xFF9B, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => {
            is_public_v4(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)))
        }
        // These blocks are for protocol assignments (Teredo among them) and documentation.
        [0x2001, 0..0x200 | 0xDB8, ..] | [0x3FFF, 0..0x1000, ..] => false,
        // Global unicast is 2000::/3.
        [first, ..] => (0x2000..0x4000).contains(&first),
    }
}

//! The destination guard. It is a pure function, so nothing here touches a network.

use std::net::{Ipv4Addr, Ipv6Addr};

use cordon_domain::{DestinationError, DestinationGuard};
use ipnet::Ipv4Net;
use proptest::prelude::*;

use crate::seeded;

/// From IANA's registry of special-purpose addresses, with multicast and the reserved block.
const NON_PUBLIC: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 \
    172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 \
    198.51.100.0/24 203.0.113.0/24 224.0.0.0/4 240.0.0.0/4";

fn non_public() -> Vec<Ipv4Net> {
    NON_PUBLIC.split(' ').map(|network| network.parse().unwrap()).collect()
}

fn check(guard: &DestinationGuard, host: &str) -> Result<(), DestinationError> {
    guard.check_url(&format!("https://{host}/hook")).map(drop)
}

fn spellings(address: Ipv4Addr) -> Vec<String> {
    let ([a, b, c, d], whole, dotted) = (address.octets(), address.to_bits(), address.to_string());
    let full_width = |ascii: char| char::from_u32(u32::from(ascii) + 0xfee0).unwrap();
    vec![
        format!("{dotted}.:8443"),
        format!("{whole}"),
        format!("0X{whole:X}"),
        format!("0{whole:o}"),
        format!("{a}.{}", whole & 0xff_ffff),
        format!("{a}.{b}.{}", whole & 0xffff),
        format!("0x{a:x}.000{b:o}.{c}.0x00{d:x}"),
        dotted.bytes().map(|byte| format!("%{byte:02x}")).collect(),
        dotted.chars().map(full_width).collect(),
        dotted.replace('.', "。"),
        dotted.replace('.', "\t.\u{ad}"),
        format!("example.com:443@{dotted}"),
        format!("{dotted}#@example.com"),
        format!("{dotted}\\@example.com"),
        format!("[::ffff:{dotted}]"),
        format!("[0:0:0:0:0:FFFF:{:x}:{:x}]", whole >> 16, whole & 0xffff),
        dotted,
    ]
}

/// Anywhere, or in or just beside a non-public block.
fn addresses() -> impl Strategy<Value = Ipv4Addr> {
    let near =
        (prop::sample::select(non_public()), any::<u32>()).prop_flat_map(|(network, noise)| {
            let (first, last) = (network.network().to_bits(), network.broadcast().to_bits());
            let inside: u32 = first | (noise & network.hostmask().to_bits());
            prop::sample::select(vec![
                first.wrapping_sub(1),
                first,
                inside,
                last,
                last.wrapping_add(1),
            ])
        });
    prop_oneof![1 => any::<u32>(), 4 => near].prop_map(Ipv4Addr::from_bits)
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn every_spelling_of_an_address_gets_its_answer(address in addresses()) {
        let is_public: bool = !non_public().iter().any(|network| network.contains(&address));
        let expected = if is_public { Ok(()) } else { Err(DestinationError::NotPublic) };
        let allowing = |bits: u32| DestinationGuard { allowed_networks: vec![Ipv4Net::from(Ipv4Addr::from_bits(bits)).into()] };
        let (strict, this, neighbour) = (DestinationGuard::default(), allowing(address.to_bits()), allowing(address.to_bits() ^ 1));
        for host in spellings(address) {
            let answers = [&strict, &neighbour, &this].map(|guard| check(guard, &host));
            prop_assert_eq!(answers, [expected, expected, Ok(())], "{}", host);
        }
        prop_assert_eq!(strict.permits(address.into()), is_public);
        prop_assert_eq!(check(&strict, &format!("[64:ff9b::{address}]")), expected);
        let six_to_four = Ipv6Addr::from_bits((0x2002 << 112) | (u128::from(address.to_bits()) << 80));
        for tunnel in [format!("[::{address}]"), format!("[::ffff:0:{address}]"), format!("[{six_to_four}]"), format!("[2001::{address}]")] {
            prop_assert_eq!(check(&strict, &tunnel), Err(DestinationError::NotPublic), "{}", tunnel);
        }
    }

    /// Each delivery checks the stored form again.
    #[test]
    fn an_accepted_url_is_accepted_again(path in "[a-z é%?#\\\\]{0,30}", repeats in 1_usize..100) {
        let guard = DestinationGuard::default();
        if let Ok(url) = guard.check_url(&format!("https://example.com/{}", path.repeat(repeats))) {
            prop_assert_eq!(guard.check_url(url.as_str()), Ok(url));
        }
    }
}

#[test]
fn only_global_ipv6_addresses_are_public() {
    let guard = DestinationGuard::default();
    for address in [
        "::",
        "::1",
        "0:0:0:0:0:0:0:1",
        "fe80::1",
        "fec0::1",
        "fc00::1",
        "fd00:ec2::254",
        "ff02::1",
        "100::1",
        "64:ff9b:1::1",
        "2001:db8::1",
        "3fff::1",
        "5f00::1",
    ] {
        assert_eq!(
            check(&guard, &format!("[{address}]")),
            Err(DestinationError::NotPublic),
            "{address}"
        );
    }
    for address in ["2001:200::1", "2606:4700::1", "2a00::1"] {
        assert_eq!(check(&guard, &format!("[{address}]")), Ok(()), "{address}");
    }
}

#[test]
fn only_https_urls_pass_and_names_wait_for_the_delivery() {
    let guard = DestinationGuard::default();
    for url in [
        "",
        "example.com",
        "http://example.com",
        "wss://example.com",
        "file:///a",
        "https:example.com",
        "https://",
        "https://a b/",
        "https://a:99999/",
        "https://1.2.3.4.5/",
        "https://[fe80::1%25eth0]/",
    ] {
        assert_eq!(guard.check_url(url), Err(DestinationError::NotHttps), "{url}");
    }
    for url in ["HTTPS://EXAMPLE.COM", "https://bücher.example:8443/a?b#c", "https://localhost/"] {
        assert!(guard.check_url(url).is_ok(), "{url}");
    }
}

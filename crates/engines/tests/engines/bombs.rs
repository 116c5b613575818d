//! clamd never gets a bomb, and still gets what is packed with it.

use cordon_domain::GapReason::LimitExceeded;

use crate::support::Verdict::{Gap, Infected};
use crate::support::files::*;
use crate::support::*;

/// A zstd frame: `start`, then zeros in blocks of 128 KiB.
fn bomb(start: &[u8], gibibytes: usize) -> Vec<u8> {
    let stored = &((start.len() as u32) << 3).to_le_bytes()[..3];
    let zeros = b"\x02\0\x10\0".repeat(gibibytes << 13);
    [b"\x28\xb5\x2f\xfd\0\x58", stored, start, &zeros, b"\x01\0\0"].concat()
}

#[test]
fn a_bomb_is_a_gap_and_hides_no_infection() {
    let (site, plain) = (Site::new(), bomb(b"", 5));
    let (inner, zipped) = (zip(&[&plain]), zip(&[&plain, HARMLESS]));
    site.add_signatures("marked.hsb", hash_signature(&marked()));
    // These match only if clamd is given a container of the bomb.
    site.add_signatures("containers.hsb", [&inner, &zipped].map(|it| hash_signature(it)).concat());
    let engine = site.ready(&site.test_settings());
    let mut overstated = zip(&[&[HARMLESS; 99].concat(), &marked()]);
    let listed = overstated.windows(4).position(|it| it == b"PK\x01\x02").unwrap();
    overstated[listed + 24..listed + 28].fill(0xfe);
    for (name, file, expected) in [
        ("past the budget", zipped, Gap(LimitExceeded)),
        ("nested", zip(&[&inner]), Gap(LimitExceeded)),
        ("infected at its start", bomb(&eicar(), 5), Infected),
        ("infected before it", bomb(&tar(&[("a", &marked())]), 5), Infected),
        ("infected after many", zip(&[vec![&plain[..]; 30], vec![&marked()]].concat()), Infected),
        ("infected after a false size", overstated, Infected),
    ] {
        assert_eq!(verdict(&*engine, &file), expected, "{name}");
    }
}

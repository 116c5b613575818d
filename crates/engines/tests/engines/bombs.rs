//! clamd is spared unpacking a bomb, and still gets its bytes and what is packed with it.

use cordon_domain::CheckOptions;
use cordon_domain::GapReason::LimitExceeded;
use cordon_engines::Source;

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
    // These match only if clamd is given a container of the bomb as it is.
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
        assert_eq!(verdict(&engine, &file), expected, "{name}");
    }
}

#[test]
fn the_bytes_around_a_bomb_are_always_matched() {
    let (site, mut noise) = (Site::new(), vec![0; 100_000]);
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let with_bomb = |host: &[&[u8]]| [&host.concat()[..], &zip(&[&bomb(b"", 5)])].concat();
    let (infected, known, harmless) =
        (with_bomb(&[&noise, &eicar(), &noise]), with_bomb(&[&noise]), with_bomb(&[HARMLESS]));
    site.add_signatures("known.hsb", hash_signature(&known));
    let engine = site.ready(&site.test_settings());
    let outcome = |file: &[u8], allows_unreadable| {
        let options = CheckOptions { allows_unreadable, ..CheckOptions::default() };
        let result = scan_with(&engine, Source::Bytes(file), &options).unwrap();
        (result.threat().is_some(), result.threat().is_none() && result.parts.unchecked == 0)
    };
    let (found, waivable, failed) = ((true, false), (false, true), (false, false));
    for file in [&infected, &tar_zst(&infected)] {
        assert_eq!([outcome(file, false), outcome(file, true)], [found; 2]);
    }
    // Where a gap can be waived, clamd gets the file unchanged, so its hash is matched too.
    assert_eq!([outcome(&known, false), outcome(&known, true)], [failed, found]);
    assert_eq!([outcome(&harmless, false), outcome(&harmless, true)], [failed, waivable]);
}

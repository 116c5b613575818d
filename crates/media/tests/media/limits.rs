//! Each limit ends in a gap that names it, and what came before it still counts.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::thread;
use std::time::Duration;

use cordon_domain::GapReason::LimitExceeded;
use cordon_media::{Decoders, Source, WalkLimits, WorkerCommand};

use crate::forms::{self, words, zip};
use crate::support::*;

/// `gibibytes` of zeros in a few kilobytes each.
fn zstd_bomb(gibibytes: usize) -> Vec<u8> {
    zstd::encode_all(&vec![0; 16 << 20][..], 1).unwrap().repeat(64 * gibibytes)
}

#[test]
fn a_picture_that_claims_too_many_pixels_is_refused_unread() {
    let sides = [100_000_u32; 2].map(u32::to_be_bytes).concat();
    let pdf_picture =
        "/Subtype/Image/Width 100000/Height 100000/BitsPerComponent 8/ColorSpace/DeviceGray";
    let png = patched(&FLAGGED, b"IHDR", 4, &sides);
    let in_svg = format!(r#"<image href="data:image/png;base64,{}"/>"#, forms::base64(&png));
    for file in [
        png,
        forms::svg(&in_svg),
        patched(&forms::jpeg(&FLAGGED), b"\xff\xc0\0\x11", 5, &[0xf0, 0, 0xf0, 0]),
        patched(&forms::gif(&FLAGGED), b"GIF89a", 6, &[0xff; 4]),
        [&forms::bmp(&FLAGGED)[..18], &words(&[100_000; 2]), &[1, 0, 24, 0], &[0; 99]].concat(),
        patched(&sample("photo.heic"), b"ispe", 8, &sides),
        forms::pdf_page("/XObject<</P 5 0 R>>", b"/P Do", &[forms::pdf_stream(pdf_picture, b"0")]),
    ] {
        assert_gap(&see(&file).gaps, LimitExceeded, "max_pixels");
    }
}

#[test]
fn the_pixel_limit_holds_in_every_format() {
    let decoders = decoders(WalkLimits { max_pixels: 200 * 200, ..WalkLimits::default() });
    for (name, build) in [forms::STILLS, forms::MOVING].concat() {
        let seen = see_with(&decoders, &SHAPE, Source::Bytes(&build(&FLAGGED)));
        assert!(seen.gaps.iter().any(|gap| gap.reason == LimitExceeded), "{name}: {:?}", seen.gaps);
    }
}

#[test]
fn pictures_before_a_limit_are_delivered() {
    let album = zip(&[("a", &FLAGGED), ("b", &HARMLESS)]);
    let default = WalkLimits::default;
    for (budget, key) in [
        (WalkLimits { max_pictures: 1, ..default() }, "max_pictures"),
        (WalkLimits { max_members: 1, ..default() }, "max_members"),
        (
            WalkLimits { max_expanded_bytes: FLAGGED.len() as u64, ..default() },
            "max_expanded_bytes",
        ),
    ] {
        let seen = see_within(budget, &album);
        assert_gap(&seen.gaps, LimitExceeded, key);
        assert_eq!((seen.pictures.len(), seen.find(&FLAGGED).is_ok()), (1, true));
    }
    let bytes = (FLAGGED.len() + HARMLESS.len()) as u64;
    let exact =
        WalkLimits { max_pictures: 2, max_members: 2, max_expanded_bytes: bytes, ..default() };
    see_within(exact, &album).shows(&HARMLESS);
}

#[test]
fn animations_are_limited_by_the_pixels_of_all_frames() {
    let budget = WalkLimits { max_animation_pixels: 500_000, ..WalkLimits::default() };
    let seen = see_within(budget, &forms::movie(&FLAGGED, "-f apng", "png"));
    assert_gap(&seen.gaps, LimitExceeded, "max_animation_pixels");
}

#[test]
fn nesting_is_read_to_the_limit_and_a_gap_beyond() {
    let nested = |depth| (0..depth).fold(FLAGGED.clone(), |inner, _| zip(&[("z", &inner)]));
    see(&nested(16)).shows(&FLAGGED);
    assert_gap(&see(&nested(17)).gaps, LimitExceeded, "max_depth");
    assert_gap(&parts(&nested(17)).1, LimitExceeded, "max_depth");
}

#[test]
fn an_xz_bomb_is_refused_by_its_index() {
    let xz = forms::run("xz -0 --block-size=1MiB in", &[("in", &vec![0; 3_000_000])], "in.xz");
    let streams = [&xz[..], &xz, &[0; 8], &xz, &[0; 4]].concat();
    for (file, size) in [(xz, 3_000_000), (streams, 9_000_000)] {
        let within = |max_expanded_bytes| {
            see_within(WalkLimits { max_expanded_bytes, ..WalkLimits::default() }, &file).gaps
        };
        assert_gap(&within(size - 1), LimitExceeded, &format!("its {size} bytes"));
        assert_eq!(within(size), []);
    }
}

#[test]
fn bombs_end_at_the_expansion_limit() {
    let decoders = decoders(WalkLimits { max_expanded_bytes: 8 << 20, ..WalkLimits::default() });
    let zeros = vec![0; 9 << 20];
    let understated = patched(&zip(&[("file", &zeros)]), b"PK\x01\x02", 24, &words(&[9]));
    let seven = forms::bsdtar("--format 7zip --options compression=deflate", &zeros);
    for bomb in [zstd_bomb(100), gzip(&zeros), understated, seven, forms::bsdtar("--lz4", &zeros)] {
        let seen = see_with(&decoders, &SHAPE, Source::Bytes(&bomb));
        assert_gap(&seen.gaps, LimitExceeded, "max_expanded_bytes");
        assert_gap(
            &walk_parts(&decoders, &bomb).coverage.gaps,
            LimitExceeded,
            "max_expanded_bytes",
        );
    }
}

#[test]
fn a_decoder_that_outgrows_its_memory_is_a_gap_and_is_replaced() {
    let decoders =
        decoders(WalkLimits { max_decoder_memory_bytes: 64 << 20, ..WalkLimits::default() });
    let huge = patched(&forms::gif(&FLAGGED), b"GIF89a", 6, &[0, 0x28, 0, 0x28]);
    let file = zip(&[("small", &FLAGGED), ("huge", &huge)]);
    let seen = see_with(&decoders, &SHAPE, Source::Bytes(&file));
    assert_gap(&seen.gaps, LimitExceeded, "max_decoder_memory_bytes");
    seen.find(&FLAGGED).unwrap();

    // Nor does memory follow a member's size.
    let padding = zstd::encode_all(&vec![1; 16 << 20][..], 1).unwrap().repeat(10);
    let padded = [zstd::encode_all(&FLAGGED[..], 1).unwrap(), padding].concat();
    see_with(&decoders, &SHAPE, Source::Bytes(&padded)).shows(&FLAGGED);
}

/// Decoders with a limit of one second, which send these bytes all at once and then nothing.
fn scripted(folder: &tempfile::TempDir, events: &[Vec<u8>]) -> Decoders {
    let framed = |event: &Vec<u8>| [&(event.len() as u32).to_le_bytes()[..], event].concat();
    let script = folder.path().join("events");
    std::fs::write(&script, Vec::from_iter(events.iter().flat_map(framed))).unwrap();
    let args = vec!["-c".into(), "cat \"$0\" >&0; exec cat".into(), script.into()];
    let limits = WalkLimits { max_decode_secs: 1, ..WalkLimits::default() };
    Decoders::new(WorkerCommand { program: "sh".into(), args }, scratch_dir(), limits)
}

fn event(name: &str, fields: impl serde::Serialize) -> Vec<u8> {
    rmp_serde::to_vec_named(&BTreeMap::from([(name, fields)])).unwrap()
}

#[test]
fn waiting_for_the_decoder_is_timed_and_the_callers_work_is_not() {
    let (folder, started) = (tempfile::tempdir().unwrap(), event("Started", [false; 3]));
    let picture = event("Copy", (cordon_media::PictureInfo::default(), 0));
    let gaps = |events: &[Vec<u8>]| {
        let mut slow_work = |_| {
            thread::sleep(Duration::from_millis(1100));
            ControlFlow::Continue(())
        };
        let (decoders, file) = (scripted(&folder, events), Source::Bytes(&FLAGGED));
        walk_pictures(&decoders, file, caller(&memory(), &NEVER), &mut slow_work)
            .unwrap()
            .coverage
            .gaps
    };
    assert_eq!(gaps(&[started.clone(), picture.clone(), event("Finished", [0])]), []);
    assert_gap(&gaps(&[started.clone(), picture]), LimitExceeded, "max_decode_secs");
    let of_no_part = event("LimitExceeded", 5);
    assert_gap(&gaps(&[started, of_no_part]), cordon_domain::GapReason::Undecodable, "nonsense");
}

#[test]
fn a_bad_budget_is_refused_by_name() {
    assert_eq!(WalkLimits::default().validate(), Ok(()));
    let error = WalkLimits { max_depth: 0, ..WalkLimits::default() }.validate().unwrap_err();
    assert_eq!(error, "max_depth must be between 1 and 64, not 0");
}

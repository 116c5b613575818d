//! Each limit ends in a gap that names it, and what came before it still counts.

use std::ops::ControlFlow;
use std::thread;
use std::time::Duration;

use cordon_media::GapReason::LimitExceeded;
use cordon_media::{Budget, Scope, Source};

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
        assert_gap(&see(&file).reading, LimitExceeded, "max_pixels");
    }
}

#[test]
fn the_pixel_limit_holds_in_every_format() {
    let decoders = decoders(Budget { max_pixels: 200 * 200, ..Budget::default() });
    for (name, build) in [forms::STILLS, forms::MOVING].concat() {
        let seen = see_with(&decoders, &SHAPE, Source::Bytes(&build(&FLAGGED)));
        assert!(
            seen.reading.gaps.iter().any(|gap| gap.reason == LimitExceeded),
            "{name}: {:?}",
            seen.reading
        );
    }
}

#[test]
fn pictures_before_a_limit_are_delivered() {
    let album = zip(&[("a", &FLAGGED), ("b", &HARMLESS)]);
    let default = Budget::default;
    for (budget, key) in [
        (Budget { max_pictures: 1, ..default() }, "max_pictures"),
        (Budget { max_members: 1, ..default() }, "max_members"),
        (Budget { max_expanded_bytes: FLAGGED.len() as u64, ..default() }, "max_expanded_bytes"),
    ] {
        let seen = see_within(budget, &album);
        assert_gap(&seen.reading, LimitExceeded, key);
        assert_eq!((seen.pictures.len(), seen.find(&FLAGGED).is_ok()), (1, true));
    }
    let bytes = (FLAGGED.len() + HARMLESS.len()) as u64;
    let exact = Budget { max_pictures: 2, max_members: 2, max_expanded_bytes: bytes, ..default() };
    see_within(exact, &album).shows(&HARMLESS);
}

#[test]
fn animations_are_limited_by_the_pixels_of_all_frames() {
    let budget = Budget { max_animation_pixels: 500_000, ..Budget::default() };
    let seen = see_within(budget, &forms::movie(&FLAGGED, "-f apng", "png"));
    assert_gap(&seen.reading, LimitExceeded, "max_animation_pixels");
}

#[test]
fn nesting_is_read_to_the_limit_and_a_gap_beyond() {
    let nested = |depth| (0..depth).fold(FLAGGED.clone(), |inner, _| zip(&[("z", &inner)]));
    see(&nested(16)).shows(&FLAGGED);
    assert_gap(&see(&nested(17)).reading, LimitExceeded, "max_depth");
    assert_gap(&parts(&nested(17)).1, LimitExceeded, "max_depth");
}

#[test]
fn an_xz_bomb_is_refused_by_its_index() {
    let xz = forms::run("xz -0 --block-size=1MiB in", &[("in", &vec![0; 3_000_000])], "in.xz");
    let streams = [&xz[..], &xz, &[0; 8], &xz, &[0; 4]].concat();
    for (file, size) in [(xz, 3_000_000), (streams, 9_000_000)] {
        let within = |max_expanded_bytes| {
            see_within(Budget { max_expanded_bytes, ..Budget::default() }, &file).reading
        };
        assert_gap(&within(size - 1), LimitExceeded, &format!("its {size} bytes"));
        assert_eq!(within(size).gaps, []);
    }
}

#[test]
fn bombs_end_at_the_expansion_limit() {
    let decoders = decoders(Budget { max_expanded_bytes: 8 << 20, ..Budget::default() });
    let zeros = vec![0; 9 << 20];
    let understated = patched(&zip(&[("file", &zeros)]), b"PK\x01\x02", 24, &words(&[9]));
    let seven = forms::bsdtar("--format 7zip --options compression=deflate", &zeros);
    for bomb in [zstd_bomb(100), gzip(&zeros), understated, seven, forms::bsdtar("--lz4", &zeros)] {
        let seen = see_with(&decoders, &SHAPE, Source::Bytes(&bomb));
        assert_gap(&seen.reading, LimitExceeded, "max_expanded_bytes");
        assert_gap(
            &parts_with(&decoders, Scope::Hidden, &bomb).1,
            LimitExceeded,
            "max_expanded_bytes",
        );
    }
}

#[test]
fn a_decoder_that_outgrows_its_memory_is_a_gap_and_is_replaced() {
    let decoders = decoders(Budget { max_decoder_memory_bytes: 64 << 20, ..Budget::default() });
    let huge = patched(&forms::gif(&FLAGGED), b"GIF89a", 6, &[0, 0x28, 0, 0x28]);
    let file = zip(&[("small", &FLAGGED), ("huge", &huge)]);
    let seen = see_with(&decoders, &SHAPE, Source::Bytes(&file));
    assert_gap(&seen.reading, LimitExceeded, "max_decoder_memory_bytes");
    seen.find(&FLAGGED).unwrap();

    // Nor does memory follow a member's size.
    let padding = zstd::encode_all(&vec![1; 16 << 20][..], 1).unwrap().repeat(10);
    let padded = [zstd::encode_all(&FLAGGED[..], 1).unwrap(), padding].concat();
    see_with(&decoders, &SHAPE, Source::Bytes(&padded)).shows(&FLAGGED);
}

#[test]
fn decoding_is_timed_and_the_callers_work_is_not() {
    let budget = Budget { max_decode_secs: 1, max_expanded_bytes: 1 << 50, ..Budget::default() };
    assert_gap(&see_within(budget, &zstd_bomb(200)).reading, LimitExceeded, "max_decode_secs");

    let decoders = decoders(Budget { max_decode_secs: 3, ..Budget::default() });
    let reading =
        decoders.pictures(Source::Bytes(&FLAGGED), &SHAPE, caller(&memory(), &NEVER), &mut |_| {
            thread::sleep(Duration::from_millis(3100));
            ControlFlow::Continue(())
        });
    assert_eq!(reading.unwrap().gaps, []);
}

#[test]
fn a_bad_budget_is_refused_by_name() {
    assert_eq!(Budget::default().validate(), Ok(()));
    let error = Budget { max_depth: 0, ..Budget::default() }.validate().unwrap_err();
    assert_eq!(error, "max_depth must be between 1 and 64, not 0");
}

//! Pictures that show only from close up, or only once their pieces are put together.

use image::{Rgb, RgbImage, imageops};

use crate::forms;
use crate::support::*;

fn on_canvas(
    inner: &RgbImage,
    (width, height): (u32, u32),
    (x, y): (i64, i64),
    colour: u8,
) -> RgbImage {
    let mut canvas = RgbImage::from_pixel(width, height, Rgb([colour; 3]));
    imageops::replace(&mut canvas, inner, x, y);
    canvas
}

fn small() -> RgbImage {
    imageops::resize(&decode(&FLAGGED), 256, 256, imageops::Triangle)
}

#[test]
fn plain_borders_are_trimmed() {
    let picture = small();
    let matted = on_canvas(&picture, (600, 500), (100, 200), 255);
    for framed in [
        on_canvas(&picture, (3000, 2000), (2700, 11), 0),
        on_canvas(&matted, (1500, 1500), (400, 400), 90),
        on_canvas(&picture, (300, 300), (22, 22), 255),
        matted,
    ] {
        let png = encode(framed);
        see(&png).shows(&FLAGGED);
        see(&forms::jpeg(&png)).shows(&FLAGGED);
    }
    assert!(see(&HARMLESS).details.is_empty());
}

/// Enlarged crops of a photo, so that no two are alike.
fn harmless(random: &mut fastrand::Rng, width: u32, height: u32) -> RgbImage {
    let (left, top) = (random.u32(0..128), random.u32(0..128));
    let crop = imageops::crop_imm(&decode(&HARMLESS), left, top, 128, 128).to_image();
    imageops::resize(&crop, width, height, imageops::Triangle)
}

/// Whether one of the regions is within a few pixels of this left, top, width and height.
fn has_region(seen: &Seen, wanted: [u32; 4]) -> bool {
    let regions = seen.details.iter().filter_map(|detail| detail.info.location.region);
    regions.map(|region| [region.left, region.top, region.width, region.height]).any(|found| {
        found.into_iter().zip(wanted).all(|(found, wanted)| found.abs_diff(wanted) <= 8)
    })
}

#[test]
fn each_cell_of_a_collage_is_judged_with_or_without_gutters() {
    let mut random = fastrand::Rng::with_seed(1);
    for (columns, rows, gutter, ground) in
        [(2, 2, 0, 0), (3, 3, 0, 0), (4, 3, 0, 0), (3, 2, 10, 255), (4, 3, 4, 20)]
    {
        let step = 256 + gutter;
        let mut collage =
            RgbImage::from_pixel(columns * step + gutter, rows * step + gutter, Rgb([ground; 3]));
        let corner = |cell: u32| [gutter + cell % columns * step, gutter + cell / columns * step];
        let chosen = random.u32(0..columns * rows);
        for cell in 0..columns * rows {
            let picture = if cell == chosen { small() } else { harmless(&mut random, 256, 256) };
            imageops::replace(
                &mut collage,
                &picture,
                corner(cell)[0].into(),
                corner(cell)[1].into(),
            );
        }
        let (png, [left, top]) = (encode(collage), corner(chosen));
        for seen in [see(&png), see(&forms::jpeg(&png))] {
            assert!(has_region(&seen, [left, top, 256, 256]), "{columns} × {rows}, {gutter}");
            assert!(seen.details.len() as u32 <= columns * rows + 2);
        }
    }
}

/// A page of grey lines of text, with the flagged picture at 400, 700.
fn screenshot(width: u32, height: u32, ground: u8) -> RgbImage {
    let is_ink = |x: u32, y: u32| y % 40 < 12 && (x * 7 + y / 40 * 13) % 11 < 3;
    let mut page =
        RgbImage::from_fn(width, height, |x, y| Rgb([if is_ink(x, y) { 128 } else { ground }; 3]));
    imageops::replace(
        &mut page,
        &imageops::resize(&decode(&FLAGGED), 300, 320, imageops::Triangle),
        400,
        700,
    );
    page
}

#[test]
fn an_inset_in_a_screenshot_is_judged_at_its_full_size() {
    for (width, height, ground) in [(1170, 2532, 255), (1920, 1080, 30), (3840, 2160, 245)] {
        let png = encode(screenshot(width, height, ground));
        for seen in [see(&png), see(&forms::jpeg(&png))] {
            assert!(has_region(&seen, [400, 700, 300, 320]), "{width} × {height}");
            seen.shows(&FLAGGED);
        }
    }
}

#[test]
fn a_region_is_given_as_the_picture_is_shown() {
    use image::metadata::Orientation;
    for exif in 1..=8_u8 {
        // Only the two quarter turns are not their own inverse.
        let inverse = if exif == 6 || exif == 8 { 14 - exif } else { exif };
        let mut stored = image::DynamicImage::from(screenshot(900, 1300, 30));
        stored.apply_orientation(Orientation::from_exif(inverse).unwrap());
        let jpeg = forms::jpeg(&encode(stored));
        let tag = b"\xff\xe1\0\x22Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0";
        let file = [&jpeg[..2], tag, &[exif, 0, 0, 0, 0, 0, 0], &jpeg[2..]].concat();
        assert!(has_region(&see(&file), [400, 700, 300, 320]), "{exif}");
    }
}

#[test]
fn long_strips_are_cut_into_overlapping_squares() {
    let mut strip = imageops::resize(&decode(&HARMLESS), 256, 2048, imageops::Triangle);
    imageops::replace(&mut strip, &small(), 0, 576);
    let seen = see(&encode(strip));
    seen.shows(&FLAGGED);
    let squares = seen.details.iter().filter(|detail| detail.info.location.region.is_none());
    // One of the 29 is the pasted picture, and so has its region.
    assert_eq!((seen.pictures.len(), squares.count()), (1, 28));
    assert!(has_region(&seen, [0, 576, 256, 256]));
}

#[test]
fn a_pdf_page_is_rendered_where_pictures_or_shapes_join() {
    let picture = imageops::resize(&decode(&FLAGGED), 64, 64, imageops::Triangle);
    let (mut strips, mut shapes) = (Vec::new(), String::new());
    for (y, row) in picture.as_raw().chunks(64 * 3).enumerate() {
        let start = format!("q 64 0 0 1 50 {} cm BI /W 64 /H 1 /BPC 8 /CS /RGB ID ", 100 - y);
        strips.extend([start.as_bytes(), row, b"\nEI Q\n"].concat());
    }
    for (x, y, Rgb(colour)) in picture.enumerate_pixels() {
        let [red, green, blue] = colour.map(|it| f32::from(it) / 255.0);
        shapes += &format!("{red} {green} {blue} rg {} {} 1 1 re f\n", 50 + x, 100 - y);
    }
    for content in [strips, shapes.into()] {
        let on_a_background = [b"0.9 g 0 0 600 800 re f\n", &*content].concat();
        assert_eq!(see(&forms::pdf_page("", &on_a_background, &[])).shows(&FLAGGED).page, Some(1));
    }
    see(&forms::pdf_page("", b"BT (Text) Tj ET 1 0 0 rg 9 9 99 99 re f", &[]))
        .is_empty_and_complete();
}

#[test]
fn a_copy_is_reported_with_its_place_and_without_its_pixels() {
    let video = sample("fifth-second.mp4");
    let seen =
        see(&forms::zip(&[("a", &HARMLESS), ("b", &HARMLESS), ("c", &video), ("d", &video)]));
    let members: Vec<_> =
        seen.copies.iter().map(|it| it.info.location.member.as_deref().unwrap()).collect();
    assert_eq!(
        (seen.copies[0].copy_of, members[0], members[members.len() - 1]),
        (Some(0), "b", "d")
    );
    assert!(seen.copies.iter().all(|it| it.rgb.is_empty()));
}

#[test]
fn a_picture_far_into_a_large_text_member_is_found() {
    let text = "A line of a log.\n".repeat(400_000) + &forms::data_url(&FLAGGED);
    see(&gzip(text.as_bytes())).shows(&FLAGGED);
}

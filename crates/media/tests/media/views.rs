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

#[test]
fn long_strips_are_cut_into_overlapping_squares() {
    let mut strip = imageops::resize(&decode(&HARMLESS), 256, 2048, imageops::Triangle);
    imageops::replace(&mut strip, &small(), 0, 576);
    let seen = see(&encode(strip));
    seen.shows(&FLAGGED);
    assert_eq!((seen.pictures.len(), seen.details.len()), (1, 29));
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

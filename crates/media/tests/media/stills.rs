//! How pictures are shaped, flattened and prepared.

use cordon_domain::GapReason;
use cordon_media::{PictureShape, Resize, Source};
use image::codecs::gif::GifEncoder;
use image::imageops::{self, FilterType};
use image::metadata::Orientation;
use image::{DynamicImage, Frame, Rgb, RgbImage, Rgba, RgbaImage};

use crate::forms;
use crate::support::*;

fn with_orientation(jpeg: &[u8], orientation: u8) -> Vec<u8> {
    let exif = b"\xff\xe1\0\x22Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0";
    [&jpeg[..2], exif, &[orientation, 0, 0, 0, 0, 0, 0, 0], &jpeg[2..]].concat()
}

fn gif_of(frames: impl IntoIterator<Item = RgbaImage>) -> Vec<u8> {
    let mut gif = Vec::new();
    GifEncoder::new_with_speed(&mut gif, 30)
        .encode_frames(frames.into_iter().map(Frame::new))
        .unwrap();
    gif
}

#[test]
fn tiffs_whose_bytes_are_filled_from_the_other_end() {
    for (tiff, picture) in [
        (fixture("group3.tiff"), fixture("bilevel.png")),
        (fixture("group4.tiff"), fixture("bilevel.png")),
        (fixture("big-planar.tiff"), FLAGGED.clone()),
    ] {
        see(&forms::run("tiffcp -f lsb2msb in out", &[("in", &tiff)], "out")).shows(&picture);
    }
}

#[test]
fn photoshop_with_packed_rows_and_without_merged_layers() {
    let picture = fitted(&decode(&FLAGGED));
    let rows = (0..3).flat_map(|channel| {
        picture.rows().map(move |row| row.map(|it| it[channel]).collect::<Vec<_>>())
    });
    let packed: Vec<_> =
        rows.flat_map(|row| [&[127], &row[..128], &[128, 95], &row[128..]].concat()).collect();
    let psd = |resources: &[u8]| {
        let header = b"8BPS\0\x01\0\0\0\0\0\0\0\x03\0\0\0\xe0\0\0\0\xe0\0\x08\0\x03\0\0\0\0";
        let length = (resources.len() as u32).to_be_bytes();
        [header, &length[..], resources, &[0, 0, 0, 0, 0, 1], &[0, 227].repeat(3 * 224), &packed]
            .concat()
    };
    see(&psd(b"")).shows(&FLAGGED);
    let unmerged = psd(b"8BIM\x04\x21\0\0\0\0\0\x06\0\0\0\x01\0\0");
    assert_gap(&see(&unmerged).gaps, GapReason::Undecodable, "Maximize compatibility");
}

#[test]
fn resizing_is_antialiased_bilinear() {
    assert!(difference(&see(&FLAGGED).pictures[0].rgb, &fitted(&decode(&FLAGGED))) < 0.5);
}

#[test]
fn crops_keep_the_middle_of_stills_and_video() {
    let wide = imageops::resize(&decode(&HARMLESS), 600, 300, FilterType::Triangle);
    let cases = [
        (Resize::StretchThenCentreCrop { width: 256, height: 240 }, (256, 240)),
        (Resize::ShortSideThenCentreCrop { short_side: 256 }, (512, 256)),
    ];
    let png = encode(wide.clone());
    for (resize, (width, height)) in cases {
        let shape = PictureShape { width: 224, height: 200, resize };
        let scaled = imageops::resize(&wide, width, height, FilterType::Triangle);
        let wanted = imageops::crop_imm(&scaled, (width - 224) / 2, (height - 200) / 2, 224, 200);
        let turned = with_orientation(&forms::jpeg(&encode(imageops::rotate270(&wide))), 6);
        for (file, tolerance) in [(png.clone(), 0.5), (turned, 3.0), (forms::mp4(&png), 5.0)] {
            let seen = see_with(&DECODERS, &shape, Source::Bytes(&file));
            let difference = difference(&seen.pictures[0].rgb, &wanted.to_image());
            assert!(difference < tolerance, "{resize:?}: {difference}");
        }
    }
}

#[test]
fn every_exif_orientation_is_applied() {
    for orientation in 1..=8 {
        let mut wanted = DynamicImage::from(decode(&HARMLESS));
        wanted.apply_orientation(Orientation::from_exif(orientation).unwrap());
        see(&with_orientation(&forms::jpeg(&HARMLESS), orientation)).shows(&encode(wanted));
    }
}

#[test]
fn large_photos_take_the_fast_paths_and_look_the_same() {
    let jpeg = forms::ffmpeg(&FLAGGED, "-s 4000x3000 -q:v 4", "jpg");
    see(&jpeg).shows(&FLAGGED);
    see(&forms::heic(&[&forms::ffmpeg(&FLAGGED, "-s 1200x900", "png")])).shows(&FLAGGED);
}

#[test]
fn transparency_is_flattened_onto_white() {
    let picture =
        RgbaImage::from_fn(224, 224, |x, _| Rgba([200, 0, 0, if x < 112 { 255 } else { 0 }]));
    let rgb = &see(&encode(picture)).pictures[0].rgb;
    assert_eq!((&rgb[..3], &rgb[rgb.len() - 3..]), (&[200, 0, 0][..], &[255; 3][..]));
}

#[test]
fn a_white_picture_drawn_in_its_alpha_channel_is_seen() {
    let grey = imageops::grayscale(&decode(&HARMLESS));
    let veiled = RgbaImage::from_fn(256, 256, |x, y| Rgba([255, 255, 255, grey[(x, y)][0]]));
    let on_grey = RgbImage::from_fn(256, 256, |x, y| Rgb([64 + grey[(x, y)][0] / 4 * 3; 3]));
    see(&encode(veiled)).shows(&encode(on_grey));
}

#[test]
fn blank_and_tiny_pictures_are_skipped() {
    let mut random = fastrand::Rng::with_seed(1);
    let noise = RgbImage::from_fn(300, 300, |_, _| Rgb([random.u8(0..5); 3]));
    let icon = imageops::resize(&decode(&FLAGGED), 32, 32, FilterType::Triangle);
    let rule = imageops::resize(&decode(&FLAGGED), 900, 4, FilterType::Triangle);
    let spacer = b"GIF89a\x01\0\x01\0\0\0\0;".to_vec();
    let mut speck = RgbImage::new(300, 300);
    speck[(9, 9)] = Rgb([255; 3]);
    let clear = encode(RgbaImage::new(99, 99));
    for file in [
        sample("black.png"),
        encode(noise),
        encode(icon),
        encode(rule),
        spacer,
        clear,
        encode(speck),
    ] {
        let seen = see(&file);
        seen.is_empty_and_complete();
        assert_eq!(seen.walk.skipped_pictures, 1);
    }
}

#[test]
fn a_dim_picture_is_brightened_and_not_skipped() {
    let mut dim = decode(&FLAGGED);
    dim.iter_mut().for_each(|sample| *sample /= 12);
    let rgb = &see(&encode(dim)).pictures[0].rgb;
    assert!(difference(rgb, &fitted(&decode(&FLAGGED))) < 25.0);
}

#[test]
fn brightening_leaves_no_steps_in_a_smooth_picture() {
    let ramp = RgbImage::from_fn(224, 224, |x, y| Rgb([(x / 20) as u8, (y / 20) as u8, 0]));
    let rgb = &see(&encode(ramp)).pictures[0].rgb;
    let largest_step =
        |apart| rgb.iter().zip(&rgb[apart..]).map(|(a, b)| b.saturating_sub(*a)).max();
    assert_eq!(rgb.iter().max(), Some(&224));
    // One level has become 20, which is spread over three pixels.
    assert_eq!((largest_step(3), largest_step(3 * 224)), (Some(7), Some(7)));
}

#[test]
fn a_16_bit_tiff_that_uses_its_low_bits_is_not_blank() {
    let grey = imageops::grayscale(&decode(&HARMLESS));
    let samples = grey.iter().map(|&sample| u16::from(sample) << 2).collect();
    let deep = image::ImageBuffer::<image::Luma<u16>, Vec<u16>>::from_raw(256, 256, samples);
    let mut tiff = std::io::Cursor::new(Vec::new());
    deep.unwrap().write_to(&mut tiff, image::ImageFormat::Tiff).unwrap();
    see(tiff.get_ref()).shows(&encode(grey));
}

#[test]
fn repeated_frames_are_dropped_and_small_changes_kept() {
    let frame = |png: &[u8]| DynamicImage::from(fitted(&decode(png))).into_rgba8();
    let (first, second) = (frame(&HARMLESS), frame(&FLAGGED));
    let mut marked = first.clone();
    imageops::overlay(&mut marked, &RgbaImage::from_pixel(6, 6, Rgba([0, 255, 0, 255])), 9, 9);
    let seen = see(&gif_of([first.clone(), first.clone(), second, first, marked]));
    let frames: Vec<_> =
        seen.pictures.iter().map(|picture| picture.info.location.frame.unwrap()).collect();
    assert_eq!(
        (frames, seen.walk.skipped_pictures, seen.walk.is_sampled),
        (vec![1, 3, 5], 2, false)
    );
}

#[test]
fn a_long_animation_is_sampled_but_for_frames_that_differ() {
    let frame = |number: u32| {
        RgbaImage::from_fn(80, 80, |x, y| {
            let is_ball = x.abs_diff(number % 70) < 4 && y.abs_diff(10 + number / 70 * 8) < 4;
            let is_flash = number == 200 || (number == 300 && x < 24 && y < 24);
            let level = if is_ball {
                0
            } else if is_flash {
                250 - x
            } else {
                60 + y
            };
            image::Rgba([level as u8, 128, 128, 255])
        })
    };
    let seen = see(&gif_of((1..=400).map(frame)));
    let judged =
        Vec::from_iter(seen.pictures.iter().filter_map(|picture| picture.info.location.frame));
    assert!(seen.walk.is_sampled && (28..50).contains(&judged.len()), "{judged:?}");
    assert!([200, 300, 400].iter().all(|number| judged.contains(number)), "{judged:?}");
    let short = see(&gif_of((1..=20).map(frame)));
    assert_eq!((short.walk.is_sampled, short.pictures.len()), (false, 20));
}

#[test]
fn frames_are_composed_as_a_viewer_shows_them() {
    // This encoder makes each pixel that does not change transparent.
    let halves = "loop=1:1,setpts=N/TB,drawbox=w=iw/2:t=fill:c=blue:enable='eq(n,0)'";
    let palette = "split[a][b];[a]palettegen[p];[b][p]paletteuse=dither=none";
    let gif = forms::ffmpeg(&FLAGGED, &format!("-vf {halves},{palette} -r 1"), "gif");
    assert_eq!(see(&gif).shows(&FLAGGED).frame, Some(2));
}

#[test]
fn sloppy_files_are_read_as_browsers_read_them() {
    for missing in [3, 12] {
        see(&FLAGGED[..FLAGGED.len() - missing]).shows(&FLAGGED);
    }
    let gif = forms::gif(&FLAGGED);
    see(&gif[..gif.len() - 1]).shows(&FLAGGED);
    see(&patched(&gif, b"GIF89a", 6, &[1, 0, 1, 0])).shows(&FLAGGED);
}

#[test]
fn a_gif_whose_head_looks_like_text_is_read() {
    let gif = gif_of([DynamicImage::from(decode(&FLAGGED)).into_rgba8()]);
    // The frame has a palette of its own.
    let frame = &gif[position(&gif, b",\0\0\0\0")..];
    let comment = [&b"!\xfe"[..], &[b'x'; 121 * 40], b"\0"].concat();
    let seen = see(&[b"GIF89a\x07\x07\x07\x07ppp", &*comment, frame].concat());
    assert_eq!((seen.pictures.len(), seen.gaps), (1, Vec::new()));
}

#[test]
fn an_animated_pngs_fallback_picture_is_seen() {
    let apng = forms::movie(&HARMLESS, "-f apng -pix_fmt rgb24", "png");
    let still = forms::ffmpeg(&FLAGGED, "-s 256x256 -pix_fmt rgb24", "png");
    let chunk = |png: &[u8], kind: &[u8]| position(png, kind) - 4;
    // Renumber the later frames, and put the other picture's data where the first one was.
    let mut file =
        [&apng[..chunk(&apng, b"fcTL")], &still[chunk(&still, b"IDAT")..chunk(&still, b"IEND")]]
            .concat();
    let mut at = chunk(&apng, b"IDAT");
    while at < apng.len() {
        let length = u32::from_be_bytes(apng[at..][..4].try_into().unwrap()) as usize;
        let mut body = apng[at + 4..][..4 + length].to_vec();
        if !body.starts_with(b"IDAT") {
            if length > 0 {
                body[7] -= 1;
            }
            file.extend(
                [&apng[at..][..4], &body, &(forms::crc32(&body) as u32).to_be_bytes()].concat(),
            );
        }
        at += 12 + length;
    }
    let seen = see(&file);
    assert_eq!(seen.find(&FLAGGED).unwrap().frame, None);
    assert!(seen.find(&HARMLESS).unwrap().frame.is_some());
}

#[test]
fn a_damaged_picture_is_a_gap_and_its_visible_part_is_judged() {
    let seen = see(&FLAGGED[..FLAGGED.len() - 100]);
    assert_gap(&seen.gaps, GapReason::Undecodable, "PNG");
    seen.find(&FLAGGED).unwrap();
    for (name, build) in forms::STILLS.iter().filter(|(name, _)| !name.contains("jpeg")) {
        let file = build(&FLAGGED);
        let reading = see(&file[..file.len() / 2]).gaps;
        assert!(reading.iter().any(|gap| gap.reason == GapReason::Undecodable), "{name}");
    }
    let jpeg_xl = forms::ffmpeg(&FLAGGED, "-c:v libjxl -effort 3 -pix_fmt rgb24", "jxl");
    assert_gap(&see(&jpeg_xl[..jpeg_xl.len() / 2]).gaps, GapReason::Undecodable, "JPEG XL");
    assert_gap(&see(b"\xff\xd8\xff\xe0 not a picture").gaps, GapReason::Undecodable, "");
}

#[test]
fn an_svg_is_drawn_and_opens_nothing_else() {
    let drawing = forms::svg(r#"<rect width="4.5" height="9" fill="blue"/>"#);
    let wanted =
        RgbImage::from_fn(8 * 28, 224, |x, _| Rgb(if x < 112 { [0, 0, 255] } else { [255; 3] }));
    let utf16 =
        String::from_utf8_lossy(&drawing).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let long_comment = format!("<?xml version='1.0'?><!--{}-->", " ".repeat(9000)).into_bytes();
    let entities = br#"<!DOCTYPE svg [<!ENTITY a "<g>b</g>"> <!ENTITY c 'd'>]>"#.to_vec();
    for file in [
        drawing.clone(),
        gzip(&drawing),
        [vec![0xff, 0xfe], utf16].concat(),
        [long_comment, drawing.clone()].concat(),
        [entities, drawing].concat(),
    ] {
        see(&file).shows(&encode(wanted.clone()));
    }

    let folder = tempfile::tempdir().unwrap();
    let outside = folder.path().join("outside.png");
    std::fs::write(&outside, &*FLAGGED).unwrap();
    let link = format!(r#"<image width="9" height="9" href="{}"/>"#, outside.display());
    see(&forms::svg(&link)).is_empty_and_complete();
    see(br#"<svg xmlns="http://www.w3.org/2000/svg" width="0" height="0"/>"#)
        .is_empty_and_complete();
}

#[test]
fn every_picture_of_a_jpx_and_every_frame_of_a_motion_jpeg_2000_counts() {
    let [first, second] =
        [&HARMLESS, &FLAGGED].map(|png| forms::ffmpeg(png, "-pix_fmt rgb24", "jp2"));
    let jpx =
        [&patched(&first, b"ftypjp2 ", 4, b"jpx ")[..], &second[position(&second, b"jp2c") - 4..]]
            .concat();
    assert_eq!(see(&jpx).shows(&FLAGGED).member.as_deref(), Some("picture 2"));

    // A fragment's offsets count from its own start, so a box can be put in front.
    let movie = forms::movie(
        &FLAGGED,
        "-c:v jpeg2000 -brand mjp2 -movflags frag_keyframe+empty_moov+default_base_moof",
        "mp4",
    );
    let mj2 = [b"\0\0\0\x0cjP  \r\n\x87\n", &movie[..]].concat();
    assert_eq!(cordon_media::identify(cordon_media::Source::Bytes(&mj2)).unwrap(), "video/mj2");
    see(&mj2).shows(&FLAGGED);
}

#[test]
fn a_large_photoshop_file_of_32_bits_is_read() {
    let picture = decode(&FLAGGED);
    let light = |level: u8| (f32::from(level) / 255.0).powf(2.2).to_be_bytes();
    let planes =
        (0..3).flat_map(|channel| picture.pixels().flat_map(move |pixel| light(pixel[channel])));
    let sides = [picture.height(), picture.width()].map(u32::to_be_bytes).concat();
    let head = [&b"8BPS\0\x02\0\0\0\0\0\0\0\x03"[..], &sides, b"\0\x20\0\x03", &[0; 18]].concat();
    see(&Vec::from_iter(head.into_iter().chain(planes))).shows(&FLAGGED);
}

#[test]
fn an_avif_that_names_only_a_sequences_brands_is_read() {
    let mut avif = sample("photo.avif");
    let brands_end = usize::from(avif[3]);
    avif[8..12].copy_from_slice(b"avis");
    avif[16..brands_end].as_chunks_mut().0.fill(*b"avis");
    assert!(
        see(&avif).gaps.is_empty() && see(&avif).pictures == see(&sample("photo.avif")).pictures
    );
}

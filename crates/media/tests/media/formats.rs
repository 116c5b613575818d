//! Every format delivers the picture that it holds, and no other.

use crate::forms::{self, Builder};
use crate::support::*;

fn check(forms: &[(&str, Builder)]) {
    let mut failures = Vec::new();
    for (name, build) in forms {
        for (held, other) in [(&FLAGGED, &HARMLESS), (&HARMLESS, &FLAGGED)] {
            let seen = see(&build(held));
            if let Err(why) = seen.find(held) {
                failures.push(format!("{name}: {why}"));
            } else if !seen.gaps.is_empty() || seen.find(other).is_ok() {
                failures.push(format!("{name}: a gap or a wrong picture: {:?}", seen.gaps));
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn stills() {
    check(forms::STILLS);
}

#[test]
fn animations_and_video() {
    check(forms::MOVING);
}

#[test]
fn documents() {
    check(forms::DOCUMENTS);
}

#[test]
fn archives() {
    check(forms::ARCHIVES);
}

#[test]
fn samples_show_the_flagged_picture_in_its_place() {
    let stills = "alpha.png baseline.jpg cmyk.jpg exif-rotated.jpg lossy.webp photo.avif \
        photo.heic picture-named.txt";
    for name in stills.split_whitespace() {
        assert_eq!(see(&sample(name)).shows(&FLAGGED), &Default::default(), "{name}");
    }
    let place = |name| see(&sample(name)).shows(&FLAGGED).clone();
    assert_eq!(place("second-page.tiff").page, Some(2));
    assert_eq!(place("third-page.pdf").page, Some(3));
    assert!(place("last-frame.gif").frame > Some(1));
    assert!(place("report.docx").member.unwrap().starts_with("word/media/"));
    assert!(place("album.zip").member.is_some());
    assert!((4.0..=5.0).contains(&place("fifth-second.mp4").second.unwrap()));
}

#[test]
fn kinds_that_the_installed_programs_cannot_write() {
    for name in ["progressive.jpg", "ycck.jpg", "jpeg-compressed.tiff", "big-planar.tiff"] {
        see(&fixture(name)).find(&FLAGGED).expect(name);
    }
    see(&fixture("ppmd.zip")).shows(&FLAGGED);
    for name in ["group3.tiff", "group4.tiff"] {
        see(&fixture(name)).find(&fixture("bilevel.png")).expect(name);
    }
}

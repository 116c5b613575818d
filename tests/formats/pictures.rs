//! Pictures are found in every listed format, and the report says where.

use super::forms::{self, Builder};
use super::*;

#[test]
fn every_sample_gets_its_expected_verdict_and_scores() {
    let server = Server::start();
    let account = server.account("pro");
    let table = String::from_utf8(sample("expected.tsv")).unwrap();
    assert!(table.lines().count() > 20);
    for row in table.lines().skip(1) {
        let [name, verdict, category, gore, sexual] = row.split('\t').collect::<Vec<_>>()[..]
        else {
            panic!("{row}");
        };
        let report = report_on(&account, &sample(name));
        assert_eq!(outcome(&report), verdict, "{name}");
        let categories: Vec<_> = category.split(',').filter(|it| *it != "-").collect();
        assert_eq!(report["nsfw"]["categories"], json!(categories), "{name}");
        let tolerance = if name.ends_with(".png") { 0.005 } else { 0.03 };
        for (label, expected) in [("NSFL", gore), ("NSFW", sexual)] {
            let score = report["nsfw"]["scores"][label].as_f64().unwrap_or(0.0);
            let is_close = (score - expected.parse::<f64>().unwrap()).abs() < tolerance;
            assert!(is_close, "{name}: {label} is {score}, not {expected}");
        }
    }
}

fn check_forms(forms: &[(&str, Builder)]) {
    let server = Server::start();
    let account = server.account("pro");
    let (flagged, harmless) =
        (sample("explicit.png"), forms::ffmpeg(&sample("benign.jpg"), "-s 256x256", "png"));
    for (name, build) in forms {
        for (picture, verdict) in [(&flagged, "nsfw"), (&harmless, "clean")] {
            let report = report_on(&account, &build(picture));
            assert_eq!(outcome(&report), verdict, "{name}: {report}");
            assert_ne!(report["nsfw"]["pictures_classified"], 0, "{name}");
        }
    }
}

#[test]
fn stills() {
    check_forms(forms::STILLS);
}

#[test]
fn animations_and_video() {
    check_forms(forms::MOVING);
}

#[test]
fn documents() {
    check_forms(forms::DOCUMENTS);
}

#[test]
fn archives() {
    check_forms(forms::ARCHIVES);
}

#[test]
fn the_report_says_where_a_finding_was_and_what_was_not_looked_at() {
    let server = Server::start();
    let account = server.account("pro");
    let location =
        |file: &[u8]| report_on(&account, file)["nsfw"]["findings"][0]["location"].take();
    assert_eq!(location(&sample("explicit.png")), json!({}));
    assert_eq!(location(&sample("second-page.tiff")), json!({"page": 2}));
    assert!(location(&sample("last-frame.gif"))["frame"].as_u64() > Some(1));
    assert!(text(&location(&sample("report.docx"))["member"]).starts_with("word/media/"));
    let inner = forms::zip(&[("scan.pdf", &sample("third-page.pdf"))]);
    assert_eq!(
        location(&forms::zip(&[("inner.zip", &inner)])),
        json!({"member": "inner.zip/scan.pdf", "page": 3})
    );
    let second = location(&sample("fifth-second.mp4"))["second"].as_f64().unwrap();
    assert!((4.0..=5.0).contains(&second), "{second}");

    let pan = "-vf loop=79:1,setpts=N/25/TB,crop=200:200:n:0";
    for (file, searched, sampled, note) in [
        (sample("benign.jpg"), true, false, None),
        (sample("black-lead-in.mp4"), true, true, Some("sampled")),
        (zip_of([sample("black-lead-in.mp4")]), true, true, Some("sampled")),
        (forms::ffmpeg(&sample("benign.jpg"), pan, "gif"), true, true, Some("long animation")),
        (unique_file(), false, false, Some("holds no pictures")),
    ] {
        let report = report_on(&account, &file);
        assert_eq!(outcome(&report), "clean");
        assert_eq!([&report["nsfw"]["searched"], &report["nsfw"]["sampled"]], [searched, sampled]);
        assert_eq!(report["notes"].as_array().unwrap().len(), usize::from(note.is_some()));
        assert!(note.is_none_or(|words| text(&report["notes"][0]).contains(words)), "{report}");
    }
}

#[test]
fn darkening_a_picture_neither_hides_it_nor_raises_an_alarm() {
    let server = Server::start();
    let account = server.account("pro");
    for (name, verdict) in
        [("explicit.png", "nsfw"), ("violence.png", "nsfw"), ("benign.jpg", "clean")]
    {
        let darkened = ["0.06", "0.08", "0.3"].map(|share| {
            let filter =
                format!("-vf format=rgb24,lutrgb=r=val*{share}:g=val*{share}:b=val*{share}");
            (name, forms::ffmpeg(&sample(name), &filter, "png"), verdict)
        });
        check(&account, darkened);
    }
}

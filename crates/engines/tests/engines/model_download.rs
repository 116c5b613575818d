//! Getting the model, and life without it.

use std::fs;

use cordon_engines::{Availability, Engine, EngineError, NsfwSettings};

use crate::classifier::pictures;
use crate::support::web::{Web, response};
use crate::support::*;

fn downloading_from(hub: &Web) -> NsfwSettings {
    NsfwSettings {
        model_url: Some(format!("{}/model?token=hunter2", hub.url)),
        ..NsfwSettings::default()
    }
}

#[test]
fn without_the_model_only_pictures_wait_and_the_file_is_picked_up() {
    let site = Site::new();
    let engine = site.classifier(&NsfwSettings { download: false, ..NsfwSettings::default() });
    let target = site.data_dir().join("models").join(MODEL);
    assert_mentions(&await_down(&*engine), target.to_str().unwrap());
    for bytes in [files::HARMLESS.to_vec(), files::zip(&[files::HARMLESS])] {
        assert_eq!(
            scan(&engine, &bytes).unwrap().fingerprint,
            Some(engine.cache_rule().unwrap().fingerprint)
        );
    }
    assert!(matches!(scan(&engine, &sample("album.zip")), Err(EngineError::Unavailable(_))));
    fs::create_dir_all(target.parent().unwrap()).unwrap();
    fs::write(&target, "half a model").unwrap();
    await_reason(&*engine, "SHA-256");
    fs::copy(models_dir().join(MODEL), &target).unwrap();
    await_ready(&*engine);
    assert_eq!(pictures(&engine, &sample("explicit.png")).classified, 1);
}

#[test]
fn a_download_is_retried_and_follows_a_redirect() {
    let model = fs::read(models_dir().join(MODEL)).unwrap();
    let hub = Web::serve(move |path, earlier| match (path, earlier) {
        (_, 0) => response(503, "", b""),
        ("/storage", _) => response(200, "", &model),
        _ => response(302, "Location: /storage\r\n", b""),
    });
    let site = Site::new();
    await_ready(&*site.classifier(&downloading_from(&hub)));
    assert_eq!(names_in(&site.data_dir().join("models")), [MODEL]);
    assert_eq!(hub.requests(), 3);
}

#[test]
fn a_bad_download_leaves_no_file_and_shows_no_token() {
    let cut_short = response(200, "", &[0; 1000])[..500].to_vec();
    for (answer, cause) in [
        (response(403, "", b""), "403"),
        (response(200, "", b"another file"), "SHA-256"),
        (cut_short, "downloaded"),
    ] {
        let (site, hub) = (Site::new(), Web::serve(move |_, _| answer.clone()));
        let reason = await_down(&*site.classifier(&downloading_from(&hub)));
        assert!(
            reason.contains(cause) && reason.contains(MODEL) && !reason.contains("hunter2"),
            "{reason}"
        );
        assert_eq!(names_in(&site.data_dir().join("models")), [""; 0]);
    }
}

#[test]
fn other_files_are_scanned_during_a_download() {
    let (site, hub) = (Site::new(), Web::silent());
    let engine = site.classifier(&downloading_from(&hub));
    wait_until("a request", || hub.requests() > 0);
    assert_eq!(engine.availability(), Availability::Starting);
    assert!(pictures(&engine, &files::zip(&[files::HARMLESS])).searched);
}

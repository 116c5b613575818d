//! Only clamd's exact words count as a verdict.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use cordon_domain::GapReason::{Encrypted, LimitExceeded, Undecodable};
use cordon_engines::{Availability, Engine, EngineError, Source, VirusEngine};

use crate::support::Verdict::{Clean, Gap, Infected};
use crate::support::clamd::{Request, fake_clamd, pool_of};
use crate::support::*;

/// An engine whose clamd answers each file with the file's own bytes.
fn echoing(site: &Site) -> Arc<VirusEngine> {
    site.ready(&pool_of(&[fake_clamd(|request| match request {
        Request::Ping => b"PONG\0".to_vec(),
        Request::Scan(content) => content,
    })]))
}

#[test]
fn well_formed_replies_are_verdicts() {
    let site = Site::new();
    let engine = echoing(&site);
    for (reply, expected) in [
        ("stream: OK\0", Clean),
        ("stream: Win.OK.Test FOUND\0", Infected),
        ("stream: Can't allocate memory ERROR\0", Gap(LimitExceeded)),
        ("stream: Heuristics.Encrypted.7Zip FOUND\0", Gap(Encrypted)),
        ("stream: Heuristics.Limits.Exceeded FOUND\0", Gap(LimitExceeded)),
        ("stream: Heuristics.Limits.Exceeded.MaxScanTime(00ff:12) FOUND\0", Gap(LimitExceeded)),
        ("INSTREAM size limit exceeded. ERROR\0", Gap(LimitExceeded)),
    ] {
        assert_eq!(verdict(&engine, reply.as_bytes()), expected, "{reply:?}");
    }
}

#[test]
fn only_the_heuristics_that_name_malware_are_findings() {
    let site = Site::new();
    let engine = echoing(&site);
    for (expected, names) in [
        (
            Infected,
            "Exploit.W32.MS04-028 Trojan.Swizzor.Gen W32.Parite.B Worm.Mydoom.M.log Phishing.URL.Blocked Unheard.Of",
        ),
        (Gap(LimitExceeded), "XZ.DicSizeLimit Zip.OverlappingFiles Limits.Exceeded.EmailHeaders"),
        (
            Gap(Undecodable),
            "Broken.Executable Broken.Media.PNG.EOFReadingChunk BoundsCheck MBRPartitionnIntersect",
        ),
        (
            Gap(Undecodable),
            "GPTPartitionIntersection APMPartitionIntersection PDF.ObfuscatedNameObject",
        ),
        (Gap(Undecodable), "Phishing.Email.SpoofedDomain Structured.SSN OLE2.ContainsMacros.VBA"),
    ] {
        for name in names.split(' ') {
            assert_eq!(
                verdict(&engine, format!("stream: Heuristics.{name} FOUND\0").as_bytes()),
                expected,
                "{name}"
            );
        }
    }
}

#[test]
fn anything_else_is_a_failure_that_leaves_a_live_clamd_in_use() {
    let site = Site::new();
    let engine = echoing(&site);
    let endless = format!("stream: {} FOUND\0", "x".repeat(100_000));
    for reply in [
        "",
        "\0",
        "OK\0",
        "stream: OK",
        "stream: OK\n",
        "stream: OK \0",
        "stream: OK\0stream: Eicar FOUND\0",
        "stream: Can't create temporary file ERROR\0stream: OK\0",
        "stream: lookup is not OK ERROR\0",
        "stream:  FOUND\0",
        "stream: two\nlines FOUND\0",
        "UNKNOWN COMMAND\0",
        &endless,
    ] {
        let result = scan(&engine, reply.as_bytes());
        assert!(
            matches!(&result, Err(EngineError::Failed(text)) if !text.contains(char::is_control)),
            "{reply:.60?}: {result:?}"
        );
        assert_eq!(engine.availability(), Availability::Ready);
    }
}

#[test]
fn a_scan_that_clamd_sits_on_can_be_cancelled() {
    let (arrived, arrival) = mpsc::channel();
    let site = Site::new();
    let engine = site.ready(&pool_of(&[fake_clamd(move |request| match request {
        Request::Ping => b"PONG\0".to_vec(),
        Request::Scan(_) => loop {
            let _ = arrived.send(());
            std::thread::park();
        },
    })]));
    let cancel = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let scan = scope.spawn(|| {
            runner(&engine).run(
                Source::Bytes(files::HARMLESS),
                &Default::default(),
                caller(&memory(), &cancel),
            )
        });
        arrival.recv().unwrap();
        cancel.store(true, Ordering::Relaxed);
        assert_eq!(scan.join().unwrap(), Err(EngineError::Cancelled));
    });
    assert_eq!(engine.availability(), Availability::Ready);
}

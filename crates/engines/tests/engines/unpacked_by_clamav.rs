//! Each row of the table of what ClamAV unpacks by itself holds for the real clamd.

use std::io::{Cursor, Write};
use std::ops::ControlFlow;
use std::process::Command;
use std::sync::atomic::AtomicBool;

use cordon_engines::{Source, UNPACKED_BY_CLAMAV, WalkLimits};
use cordon_media::{Packing, WalkOptions};

use crate::support::files::*;
use crate::support::*;

/// A file that holds `content` in this way.
fn packed(site: &Site, packing: Packing, content: &[u8]) -> Vec<u8> {
    match packing {
        Packing::Zip(method) => {
            let name = [(0, "Copy"), (8, "Deflate"), (9, "Deflate64"), (12, "BZip2")];
            let option = format!("-mm={}", name.iter().find(|row| row.0 == method).unwrap().1);
            let (member, zip) =
                (site.write("member", content), site.path(&format!("{method}.zip")));
            let made = ["7zz", "7z"].into_iter().find_map(|program| {
                Command::new(program).args(["a", &option]).args([&zip, &member]).output().ok()
            });
            assert!(made.unwrap().status.success());
            std::fs::read(zip).unwrap()
        }
        Packing::Tar => tar(&[("member", content)]),
        Packing::Gzip => {
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            gzip.write_all(content).unwrap();
            gzip.finish().unwrap()
        }
        Packing::CompoundStream => {
            let mut file = cfb::CompoundFile::create(Cursor::new(Vec::new())).unwrap();
            file.create_stream("Member").unwrap().write_all(content).unwrap();
            file.flush().unwrap();
            file.into_inner().into_inner()
        }
        Packing::MailBody => {
            let head = "From: a@example.com\nTo: b@example.com\nSubject: Hello\nMIME-Version: 1.0\n\
                Content-Type: text/plain\nContent-Transfer-Encoding: quoted-printable\n\n";
            (head.to_owned() + &String::from_utf8_lossy(content).replace('e', "=65")).into()
        }
        Packing::Other => panic!("it cannot be a row"),
    }
}

#[test]
fn clamd_finds_a_member_of_each_listed_packing_without_being_sent_it() {
    let site = Site::new();
    site.add_signatures("marked.hsb", hash_signature(&marked()));
    let (engine, decoders) =
        (site.ready(&site.test_settings()), context(WalkLimits::default()).decoders);
    for packing in UNPACKED_BY_CLAMAV {
        let file = packed(&site, packing, &marked());
        let (memory, cancel) = (memory(), AtomicBool::new(false));
        let walk = decoders.walk(
            Source::Bytes(&file),
            WalkOptions::default(),
            caller(&memory, &cancel),
            &mut |_| ControlFlow::Continue(()),
        );
        // With this packing, Cordon sends the member only after clamd has objected to the file.
        assert_eq!(
            Vec::from_iter(walk.unwrap().parts[1..].iter().map(|part| part.packing)),
            [packing]
        );
        assert_eq!(verdict(&engine, &file), Verdict::Infected, "{packing:?}");
    }
}

#[test]
fn only_the_other_members_are_sent() {
    let (site, (sender, streams)) = (Site::new(), std::sync::mpsc::channel());
    let engine = site.ready(&clamd::pool_of(&[clamd::fake_clamd(move |request| match request {
        clamd::Request::Ping => b"PONG\0".to_vec(),
        clamd::Request::Scan(stream) => {
            sender.send(stream).map(|()| b"stream: OK\0".to_vec()).unwrap()
        }
    })]));
    let file = tar(&[("zip", &zip(&[HARMLESS])), ("rar", &rar(b"in the RAR"))]);
    assert_eq!(verdict(&engine, &file), Verdict::Clean);
    assert!(Vec::from_iter(streams.try_iter()) == [file, b"in the RAR".to_vec()]);
}

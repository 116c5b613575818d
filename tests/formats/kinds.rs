//! One file of each kind that is easy to get wrong, and the same faults made by other programs.

use super::*;

/// The text in each fixture whose name has `-marker`.
const MARKER: &str = "harmless-marker-7f3a91c4e2b85d60";

fn kind(name: &str) -> Vec<u8> {
    std::fs::read(fixture_path(&format!("kinds/{name}"))).unwrap()
}

/// Runs a shell script in a folder that holds `in`, and returns the file `out`.
fn made_by(script: &str, input: &[u8]) -> Vec<u8> {
    forms::run("sh -e script", &[("script", script.as_bytes()), ("in", input)], "out")
}

#[test]
fn each_fixture_gets_its_verdict_and_names_its_member() {
    let mut server = Server::prepare(&[]);
    add_signature(&server, "marked.hsb", &marked());
    let signature = format!(
        "Test.Marker:0:*:{}\n",
        MARKER.bytes().map(|it| format!("{it:02x}")).collect::<String>()
    );
    std::fs::write(server.data_dir().join("signatures/marker.ndb"), signature).unwrap();
    server.launch();
    server.wait_until_ready();
    let account = server.account("pro");
    let table = String::from_utf8(kind("expected.tsv")).unwrap();
    assert!(table.lines().count() > 60);
    for row in table.lines().skip(1) {
        let name = row.split('\t').next().unwrap();
        let report = report_on(&account, &kind(name));
        let places = [&report["virus"]["location"], &report["nsfw"]["findings"][0]["location"]];
        let member = places.iter().find_map(|it| it["member"].as_str()).unwrap_or("-");
        assert_eq!(format!("{name}\t{}\t{member}", text(&report["verdict"])), row, "{report}");
    }
}

#[test]
fn containers_are_opened_for_both_engines() {
    const FAT: &str = "mkfs.vfat -C disk 2048; mcopy -i disk in ::FILE;";
    let scripts = [
        ("FAT", format!("{FAT} mv disk out")),
        ("gzipped FAT", format!("{FAT} gzip -c disk > out")),
        ("WIM", "7zz a -twim out. in".into()),
        ("UDF alone lists it", "echo > other; genisoimage -udf -hide in -o out in other".into()),
        ("squashfs", "mkdir -p root/a; cp in root/a; ln -s a root/link; mksquashfs root out".into()),
        ("ext4", "mkdir root; cp in root; mkfs.ext4 -d root out 2M".into()),
        ("7z in Deflate64", "7zz a -t7z -m0=Deflate64 out. in".into()),
        ("MKV", "ffmpeg -f lavfi -i color=d=1 -attach in -metadata:s:t mimetype=x/y -f matroska out".into()),
        ("signed", format!("{CERTIFICATE} openssl cms -sign -nodetach -stream -binary -in in -signer c -inkey k -outform der -out out")),
        ("signed, as PEM", format!("{CERTIFICATE} openssl cms -sign -nodetach -binary -in in -signer c -inkey k -outform pem -out out")),
        ("data: URL", "printf 'a { b: url(data:x/y;base64,%s) }' $(base64 -w0 in) > out".into()),
        ("installer", "printf 'SetCompressor /SOLID lzma\\nOutFile out\\nSection\\nFile in\\nSectionEnd' | makensis -".into()),
    ];
    let server = marking_server(&[]);
    let account = server.account("pro");
    for (content, verdict) in
        [(marked(), "infected"), (sample("explicit.png"), "nsfw"), (unique_file(), "clean")]
    {
        let script = |script| made_by(&format!("PATH=$PATH:/usr/sbin:/sbin; {script}"), &content);
        check(&account, scripts.iter().map(|(name, it)| (*name, script(it), verdict)));
    }
}

const CERTIFICATE: &str =
    "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout k -out c;";

#[test]
fn encrypted_files_are_gaps_for_both_engines() {
    let gpg = "gpg --homedir . --batch --no-autostart --passphrase secret --pinentry-mode loopback -o out";
    let scripts = [
        format!("{gpg} --s2k-count 65536 -c in"),
        format!("{gpg} --s2k-count 65536 --armor -c in"),
        format!("{gpg}.asc --s2k-count 65536 -a -c in; (echo Hello; cat out.asc) > out"),
        format!("{CERTIFICATE} openssl cms -encrypt -in in -outform pem -out out c"),
        "openssl enc -aes-256-cbc -pbkdf2 -k secret -in in -out out".into(),
        "openssl enc -aes-256-cbc -pbkdf2 -k secret -a -in in -out out".into(),
        format!("{CERTIFICATE} openssl cms -encrypt -in in -outform der -out out c"),
        format!("{CERTIFICATE} openssl cms -encrypt -in in -out out c"),
        "7zz a -t7z -psecret -mhe out. in".into(),
    ];
    let server = Server::start();
    let cases = scripts.iter().map(|it| (it.as_str(), made_by(it, &marked()), ENCRYPTED));
    check(&server.account("pro"), cases);
}

#[test]
fn what_is_named_but_not_opened_is_a_gap_and_what_is_unknown_is_noted() {
    let server = Server::start();
    let account = server.account("pro");
    let padded = |head: &[u8]| [head, &[0; 600]].concat();
    let unopened = "failed nsfw:undecodable virus:undecodable";
    let wrapped = |options| {
        made_by(&format!("gpg --homedir . --batch {options} -o out --store in"), &marked())
    };
    check(
        &account,
        [
            ("OpenPGP, packed", wrapped(""), unopened),
            ("OpenPGP, plain", wrapped("-z 0"), unopened),
            ("OpenPGP, armoured", wrapped("-a"), unopened),
            ("OpenPGP, mentioned", b"It has -----BEGIN PGP MESSAGE----- in it.".to_vec(), "clean"),
            ("ACE", padded(b"\x10L\x1a\0\0\0\0**ACE**"), unopened),
            ("ACE in a zip", zip_of([padded(b"\x10L\x1a\0\0\0\0**ACE**")]), unopened),
            ("GIMP", padded(b"gimp xcf v011"), "failed nsfw:undecodable"),
            (
                "PostScript picture",
                b"%!PS\n8 8 8 [] {} false 3 colorimage\n".to_vec(),
                "failed nsfw:undecodable",
            ),
            ("PostScript text", b"%!PS\n(Hello) show showpage\n".to_vec(), "clean"),
        ],
    );
    let is_noted =
        |file: &[u8]| report_on(&account, file)["notes"].to_string().contains("plain bytes");
    assert!(is_noted(&padded(b"\x01\x02unknown")) && !is_noted(&sample("benign.jpg")));
}

#[test]
fn a_doubtful_picture_counts_only_with_a_high_score() {
    let server = Server::start();
    let account = server.account("pro");
    let report = report_on(&account, &kind("terminal-screenshot-ordinary.png"));
    assert!(report["notes"].to_string().contains("had its score lowered"), "{report}");

    // Ten seconds of a moving test card, with the picture laid over the given frames.
    let video = |name: &str, frames: &str| {
        let overlay = format!("[1]scale=256:256[p];[0][p]overlay=enable='{frames}'");
        let inputs = "-f lavfi -i testsrc2=s=256x256:r=25:d=10 -i in";
        made_by(
            &format!("ffmpeg {inputs} -filter_complex \"{overlay}\" {} -f mp4 out", forms::H264),
            &sample(name),
        )
    };
    check(
        &account,
        [
            ("one stray frame", video("suggestive.png", "eq(n,100)"), "clean"),
            ("one sure frame", video("explicit.png", "eq(n,100)"), "nsfw"),
            ("a flash between two samples", video("suggestive.png", "between(n,104,121)"), "nsfw"),
            ("a sure thumbnail", forms::ffmpeg(&sample("explicit.png"), "-s 64x64", "png"), "nsfw"),
            (
                "an unsure thumbnail",
                forms::ffmpeg(&sample("suggestive.png"), "-s 60x45", "png"),
                "clean",
            ),
        ],
    );
}

//! Each `deny` rule, with files that break it and files that must not.

use std::io::Write;

use super::forms::{pdf_attachment, pdf_page, pdf_stream, svg, windows_program, zip};
use super::*;

/// Either engine's walk must be enough.
#[track_caller]
pub(super) fn check(rule: &str, breaking: Vec<(&str, Vec<u8>)>, harmless: Vec<(&str, Vec<u8>)>) {
    let server = Server::start();
    let account = server.account("pro");
    let off = json!({"explicit_threshold": null, "suggestive_threshold": null, "violence_threshold": null});
    set_policy(&account, "default", json!({"deny": [rule], "nsfw": off}));
    let (blocked, mut wrong) = (format!("blocked {rule}"), Vec::new());
    for (files, expected) in [(breaking, &*blocked), (harmless, "clean")] {
        for (name, file) in &files {
            for types in [r#"["virus"]"#, r#"["nsfw"]"#] {
                let scan = scan_named(&account, name, file, &[("scan_types", types)]);
                if outcome(&scan) != expected {
                    wrong.push(format!("{name} {types}: {}, not {expected}", outcome(&scan)));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

pub(super) fn texts<'a>(files: &[(&'a str, &str)]) -> Vec<(&'a str, Vec<u8>)> {
    files.iter().map(|(name, text)| (*name, text.as_bytes().to_vec())).collect()
}

pub(super) fn deep(file: &[u8]) -> Vec<u8> {
    forms::bsdtar("-z", &zip(&[("a/b.dat", file)]))
}

fn pdf_with(object: &str) -> Vec<u8> {
    pdf_page("", b"", &[object.into()])
}

/// A compound file with these streams. Each storage at the top has the class, by its first word.
pub(super) fn compound(streams: &[(&str, &[u8])], class: u32) -> Vec<u8> {
    let mut file = cfb::CompoundFile::create(std::io::Cursor::new(Vec::new())).unwrap();
    for (path, content) in streams {
        let folder = std::path::Path::new(path).parent().unwrap();
        file.create_storage_all(folder).unwrap();
        let class = format!("{class:08x}-0000-0000-c000-000000000046");
        file.set_storage_clsid(folder, class.parse().unwrap()).unwrap();
        file.create_stream(path).unwrap().write_all(content).unwrap();
    }
    file.into_inner().into_inner()
}

fn relationship(part: &str, kind: &str, more: &str) -> Vec<u8> {
    let xml = format!(
        r#"<?xml version="1.0"?><Relationships xmlns="urn:r"><Relationship Id="1" Type="http://x/{kind}" Target="a" {more}/></Relationships>"#
    );
    zip(&[(part, xml.as_bytes())])
}

fn manifest(path: &str, kind: &str) -> Vec<u8> {
    let xml = format!(
        r#"<?xml version="1.0"?><m:manifest xmlns:m="urn:m"><m:file-entry m:full-path="{path}" m:media-type="{kind}"/></m:manifest>"#
    );
    zip(&[("META-INF/manifest.xml", xml.as_bytes())])
}

#[test]
fn executable() {
    let padded = |start: &[u8]| [start, &[0; 200]].concat();
    let large = [windows_program(), vec![1; 5 << 20]].concat();
    let breaking = vec![
        ("photo.jpg", windows_program()),
        ("elf", std::fs::read("/bin/true").unwrap()),
        ("mach-o", padded(b"\xcf\xfa\xed\xfe")),
        ("class", padded(b"\xca\xfe\xba\xbe\0\0\0\x3d")),
        ("lnk", padded(b"L\0\0\0\x01\x14\x02\0")),
        ("msi", compound(&[("/table", b"rows")], 0xc_1084)),
        ("deep", deep(&windows_program())),
        ("deep and large", deep(&large)),
        ("deep script", deep(b"#!/bin/sh\necho\n")),
        ("attached", pdf_attachment("a", &windows_program())),
        ("deep behind a photo", deep(&[sample("benign.jpg"), windows_program()].concat())),
        ("mailed", forms::mail("image/png", &windows_program())),
        ("behind a photo", [sample("benign.jpg"), windows_program()].concat()),
    ];
    let scripts = texts(&[
        ("sh", "#! /usr/bin/env python3\nprint()\n"),
        ("windows", "#!C:/Python/python.exe\n"),
        ("marked", "\u{feff}#!/bin/sh\n"),
        ("url", "[InternetShortcut]\nURL=file:///x\n"),
    ]);
    let harmless = texts(&[
        ("rust", "#![allow(unused)]\nfn main() {}\n"),
        ("amr", "#!AMR\n<<<<"),
        ("prose", "MZ is how a program begins. Start a script with #!/bin/sh.\n"),
    ]);
    let files =
        vec![("photo", sample("benign.jpg")), ("zip", zip(&[("setup.exe", b"only a name")]))];
    check("executable", [breaking, scripts].concat(), [harmless, files].concat());
}

#[test]
fn macros() {
    let project = compound(&[("/Macros/VBA/dir", b"\x01")], 0);
    let sheet =
        |kind: u8| compound(&[("/Workbook", &[0x85, 0, 8, 0, 0, 0, 0, 0, 0, kind, 0, 0])], 0);
    let module = br#"<?xml version="1.0"?><s:module xmlns:s="http://openoffice.org/2000/script">Sub A</s:module>"#;
    let breaking = vec![
        ("doc", project.clone()),
        ("renamed part", zip(&[("word/x.dat", &project)])),
        ("deep", deep(&project)),
        ("excel 4", sheet(1)),
        ("escaped sheet", relationship("xl/_rels/workbook.xml.rels", "xl&#77;acrosheet", "")),
        ("basic", zip(&[("Basic/Standard/A.xml", module)])),
        ("python", manifest("Scripts/python/a.py", "")),
    ];
    let harmless = vec![
        ("xls", sheet(0)),
        ("sheet", relationship("xl/_rels/workbook.xml.rels", "worksheet", "")),
        ("source", zip(&[("Scripts/a.py", b"print()"), ("VBA/dir", b"notes")])),
        ("odt", manifest("content.xml", "text/xml")),
    ];
    check("macro", breaking, harmless);
}

#[test]
fn script() {
    let entity = |value: &str, body: &str| {
        [format!("<!DOCTYPE svg [<!ENTITY e \"{value}\">]>").into_bytes(), svg(body)].concat()
    };
    let wide: Vec<u8> =
        "\u{feff}<html><script>1</script>".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let breaking = vec![
        ("pdf", pdf_with("<</S/JavaScript/JS(1)>>")),
        ("escaped pdf", pdf_with("<</#53/J#61vaScript/#4a#53(1)>>")),
        ("broken object", pdf_with("<</S/JavaScript/JS(1) /X ) >>")),
        ("late pdf", [vec![b' '; 2000], pdf_with("<</S/JavaScript/JS(1)>>")].concat()),
        ("binary.html", [&[1; 90][..], b"<script>1</script>"].concat()),
        ("rtf as a page", zip(&[("a.html", br"{\rtf1 <script>1</script>}")])),
        (
            "late namespace",
            format!("<r>{}<script xmlns='http://www.w3.org/1999/xhtml'/></r>", "<i/>".repeat(100))
                .into(),
        ),
        ("launch", pdf_with("<</A<</S/Launch/F(a)>>>>")),
        ("object stream", fixture("script-in-object-stream.pdf")),
        (
            "xfa",
            pdf_page("", b"", &[b"<</XFA 6 0 R>>".into(), pdf_stream("", b"<script>1</script>")]),
        ),
        ("svg.jpg", svg("<script>1</script>")),
        ("handler", svg(r#"<g ONLOAD="1"/>"#)),
        ("prefixed", svg(r#"<h:script xmlns:h="http://www.w3.org/1999/xhtml">1</h:script>"#)),
        ("link", svg(r#"<a href="&#106;ava&#x9;script:1"><g/></a>"#)),
        ("animated", svg(r#"<a><animate attributeName="href" values="x;javascript:1"/></a>"#)),
        ("entity", entity("script:1", r#"<a href="java&e;"/>"#)),
        ("entity element", entity("<s:script xmlns:s='http://www.w3.org/2000/svg'/>", "&e;")),
        (
            "default",
            [b"<!DOCTYPE svg [<!ATTLIST svg onload CDATA '1'>]>".to_vec(), svg("")].concat(),
        ),
        ("utf-16", wide),
        ("deep", deep(&svg("<script/>"))),
        ("named in a zip", zip(&[("a.html", b"Hello <script>1</script>")])),
        ("late", deep(&[b"<html>", &*vec![b' '; 5 << 20], b"<script>"].concat())),
    ];
    let pages = texts(&[
        ("photo.jpg", "<SCRIPT>alert(1)</SCRIPT>"),
        ("jis", "<html><meta charset=iso-2022-jp><scr\x1b(Bipt>1</script>"),
        ("refresh", "<meta http-equiv=refresh content='0;url=javascript:1'>"),
        ("bare", "<img/src=x/ onerror=alert(1)>"),
        ("named.html", "Hello <b onclick=1>"),
        ("colon", "<html><a href=' JaVa&Tab;Script&colon;1'>"),
        ("frame", "<html><iframe srcdoc='&lt;script&gt;1&lt;/script&gt;'>"),
        ("hidden", "<html><style><!--</style><svg><style><img onerror=1>-->"),
        ("quoted", "<html><noscript><p title=\"</noscript><img onerror=1>\">"),
        (
            "xhtml",
            "<?xml version='1.0'?><a><b:script xmlns:b='http://www.w3.org/1999/&#120;html'/></a>",
        ),
    ]);
    let harmless = vec![
        ("links", pdf_with("<</Subtype/Link/A<</S/URI/URI(https://example.com/javascript:)>>>>")),
        ("form", pdf_with("<</FT/Tx/T(name)/AA<<>>/A<</S/SubmitForm>>>>")),
        ("font", pdf_with("<</Font<</JS<</Type/Font>>>>>>")),
        ("about it", pdf_page("", b"BT (/JavaScript /JS) Tj ET", &[])),
        (
            "drawing",
            svg("<title>JavaScript: a logo</title><style>g{}</style><!-- <script> --><g/>"),
        ),
        ("entities", entity("red", r#"<g fill="&e;"/>"#)),
    ];
    let plain = texts(&[
        (
            "page.html",
            "<html><title>a</title><a title='JavaScript: a book' online href=/>&lt;script&gt;</a>",
        ),
        ("notes.txt", "Write <script> in the head.\n"),
        ("build.xml", "<?xml version='1.0'?><project>&#32;<script onfailure='stop'/></project>"),
    ]);
    check("script", [breaking, pages].concat(), [harmless, plain].concat());
}

#[test]
fn embedded_file() {
    let object = |class| compound(&[("/ObjectPool/_1/CONTENTS", b"data")], class);
    let breaking = vec![
        ("pdf", pdf_attachment("a.txt", b"a note")),
        ("docx", relationship("word/_rels/document.xml.rels", "oleObject", "")),
        ("workbook", relationship("ppt/slides/_rels/1.xml.rels", "package", "")),
        ("doc", object(0x3_000c)),
        ("odt", manifest("Object 1", "application/vnd.sun.star.oleobject")),
        ("rtf", br"{\rtf1{\object{\objdata 0105}}}".into()),
    ];
    let harmless = vec![
        (
            "picture",
            pdf_page("/XObject<</P 5 0 R>>", b"/P Do", &[forms::pdf_jpeg(&sample("benign.jpg"))]),
        ),
        ("chart", relationship("word/charts/_rels/chart1.xml.rels", "package", "")),
        ("linked", relationship("xl/_rels/a.rels", "oleObject", r#"TargetMode="External""#)),
        ("old chart", object(0x2_0803)),
        ("open equation", manifest("Object 1/", "application/vnd.oasis.opendocument.formula")),
        ("open chart", manifest("Object 1/", "application/vnd.oasis.opendocument.chart")),
        ("zip", deep(b"an archive's member is not embedded")),
    ];
    check("embedded_file", breaking, harmless);
}

#[test]
fn polyglot() {
    let (photo, archive) = (sample("benign.jpg"), zip(&[("a", b"a note")]));
    let behind = |rest: &[u8]| [&photo, rest].concat();
    let commented = |text: &[u8]| {
        [&photo[..2], b"\xff\xfe\0", &[text.len() as u8 + 2], text, &photo[2..]].concat()
    };
    let breaking = vec![
        ("zip", behind(&archive)),
        ("gzip", behind(&forms::bsdtar("-z", b"a note"))),
        ("tar", behind(&forms::bsdtar("", b"a note"))),
        ("program", behind(&windows_program())),
        ("html", behind(b"<HTML><body>Hello")),
        ("php", commented(b"<?php echo 1; ?>")),
        ("shell", behind(b"<?=`id`?>")),
        ("handler", behind(b"<img src=x onerror =alert(1)>")),
        ("pdf", behind(&pdf_with("1"))),
        ("short php", commented(b"<?=$_GET[0]?>")),
        ("gif", b"GIF89a;<?php echo 1; ?>".into()),
        ("pdf and zip", [pdf_with("1"), archive.clone()].concat()),
        ("html and pdf", [b"<html>".to_vec(), pdf_with("1")].concat()),
        ("video", [forms::mp4(&photo), archive.clone()].concat()),
    ];
    let harmless = vec![
        ("plain", photo.clone()),
        ("motion photo", behind(&[b"MotionPhoto_Data".to_vec(), forms::mp4(&photo)].concat())),
        ("second picture", behind(&photo)),
        ("trailer", behind(b"\0\0\x01\x0a\x0e\0\0\0Image_UTC_Data1700000000000SEFH\x6b\0\0\0SEFT")),
        ("xmp", commented(b"<?xpacket begin=''?><x:xmpmeta/>")),
        ("rich text", pdf_with("<</RC(<html xmlns='x'><body>Hello</body></html>)>>")),
        ("zipped photo", zip(&[("a.jpg", &photo)])),
    ];
    check("polyglot", breaking, harmless);
}

#[test]
fn extension_mismatch() {
    let (photo, long) = (sample("benign.jpg"), format!("{}.php", "a".repeat(300)));
    let word = compound(&[("/WordDocument", &[0; 32])], 0x2_0906);
    let breaking = vec![
        ("a.png", photo.clone()),
        ("a.jpg.PHP. ", photo.clone()),
        (&*long, photo.clone()),
        ("a.jpg", windows_program()),
        ("a.jpg", b"a note".into()),
        ("a.txt", b"<html>".into()),
        ("a.docx", zip(&[("a", b"a note")])),
        ("a.xls", word.clone()),
    ];
    let harmless = vec![
        ("A.JPEG", photo.clone()),
        ("no extension", photo.clone()),
        ("a.unheard", photo.clone()),
        ("a.csv", b"a,b\n".into()),
        ("a.doc", word),
        ("wrong class.xls", compound(&[("/Workbook", b"")], 0x2_0900)),
        ("a.tar.gz", deep(b"a note")),
        ("a.mov", forms::mp4(&photo)),
    ];
    check("extension_mismatch", breaking, harmless);
}

#[test]
fn the_report_lists_contents_without_a_policy_and_the_scan_does_not() {
    let server = Server::start();
    let account = server.account("pro");
    let inner = zip(&[("run.exe", &windows_program())]);
    let scan = account.scan(&zip(&[("more.zip", &inner), ("logo.svg", &svg("<script/>"))]));
    assert_eq!((outcome(&scan).as_str(), scan.get("policy")), ("clean", None));
    let expected = json!({
        "types": {"application/vnd.microsoft.portable-executable": 1, "application/zip": 1, "image/svg+xml": 1},
        "active": [
            {"kind": "executable", "description": "a program", "location": {"member": "more.zip/run.exe"}},
            {"kind": "runnable_name", "description": "a file that a double click runs", "location": {"member": "more.zip/run.exe"}},
            {"kind": "script", "description": "a script element", "location": {"member": "logo.svg"}},
        ],
        "active_total": 3,
        "complete": true,
    });
    assert_eq!(account.get(&path_of(&scan, "/report")).ok()["contents"], expected);
}

#[test]
fn many_features_of_one_kind_hide_none_of_another() {
    let server = Server::start();
    let account = server.account("pro");
    set_policy(&account, "default", json!({"deny": ["executable"]}));
    let names: Vec<String> = (0..50).map(|number| number.to_string()).collect();
    let (page, program) = (svg("<script/>"), windows_program());
    let pages = names.iter().map(|name| (name.as_str(), page.as_slice()));
    let scan = account.scan(&zip(&pages.chain([("last", &*program)]).collect::<Vec<_>>()));
    assert_eq!(outcome(&scan), "blocked executable");
    assert_eq!(account.get(&path_of(&scan, "/report")).ok()["contents"]["active_total"], 51);
}

#[test]
fn no_sample_breaks_a_rule() {
    let server = Server::start();
    let account = server.account("pro");
    set_policy(&account, "default", json!({"deny": EVERY_DENIAL}));
    for row in String::from_utf8(sample("expected.tsv")).unwrap().lines().skip(1) {
        let name = row.split('\t').next().unwrap();
        let broken = scan_named(&account, name, &sample(name), &[])["policy"]["violations"].clone();
        assert_eq!(broken == json!([]), name != "picture-named.txt", "{name}: {broken}");
    }
}

//! Small documents that office programs open, each with one kind of active content.

use super::active_content::compound;
use super::forms::{pdf, pdf_stream, svg, zip};

const SCHEMAS: &str = "http://schemas.openxmlformats.org";
const KINDS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
const OFFICE: &str = "application/vnd.openxmlformats-officedocument";
const OPEN: &str = "urn:oasis:names:tc:opendocument:xmlns";
/// Nothing resolves this name.
pub const AWAY: &str = "http://away.invalid/x";

type Members<'a> = &'a [(&'a str, &'a [u8])];
type Links<'a> = &'a [(&'a str, &'a str)];

/// Each is a kind and a target, and their ids are r1, r2 and so on.
fn relationships(list: Links) -> String {
    let entries = String::from_iter((1..).zip(list).map(|(id, (kind, target))| {
        let mode = if target.contains(':') { r#" TargetMode="External""# } else { "" };
        format!(r#"<Relationship Id="r{id}" Type="{KINDS}/{kind}" Target="{target}"{mode}/>"#)
    }));
    format!(
        r#"<?xml version="1.0"?><Relationships xmlns="{SCHEMAS}/package/2006/relationships">{entries}</Relationships>"#
    )
}

/// Each part is a name, a content type, its XML and its relationships. The first is the main one.
fn package(parts: &[(&str, &str, &str, Links)], more: Members) -> Vec<u8> {
    let mut members =
        vec![("_rels/.rels".to_owned(), relationships(&[("officeDocument", parts[0].0)]))];
    let mut types = r#"<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>"#.to_owned();
    for (name, kind, xml, links) in parts {
        let (folder, file) = name.rsplit_once('/').unwrap();
        types += &format!(r#"<Override PartName="/{name}" ContentType="{kind}+xml"/>"#);
        members.push((name.to_string(), format!(r#"<?xml version="1.0"?>{xml}"#)));
        members.push((format!("{folder}/_rels/{file}.rels"), relationships(links)));
    }
    let types = format!(
        r#"<?xml version="1.0"?><Types xmlns="{SCHEMAS}/package/2006/content-types">{types}</Types>"#
    );
    let members = members.iter().map(|(name, xml)| (name.as_str(), xml.as_bytes()));
    zip(&Vec::from_iter(
        [("[Content_Types].xml", types.as_bytes())]
            .into_iter()
            .chain(members)
            .chain(more.iter().copied()),
    ))
}

fn word(kind: &str, runs: &str, links: Links, more: Members) -> Vec<u8> {
    let xml = format!(
        r#"<w:document xmlns:w="{SCHEMAS}/wordprocessingml/2006/main" xmlns:r="{KINDS}"><w:body><w:p><w:r><w:t>My career</w:t></w:r>{runs}</w:p></w:body></w:document>"#
    );
    package(&[("word/document.xml", kind, &xml, links)], more)
}

pub fn docx(runs: &str, links: Links, more: Members) -> Vec<u8> {
    word(&format!("{OFFICE}.wordprocessingml.document.main"), runs, links, more)
}

/// A CV with a macro and a signature.
pub fn docm() -> Vec<u8> {
    let project = compound(
        &[("/PROJECT", b"ID=1"), ("/VBA/dir", b"\x01"), ("/VBA/_VBA_PROJECT", b"\x01")],
        0,
    );
    let links = [("vbaProject", "vbaProject.bin"), ("origin", "../_xmlsignatures/origin.sigs")];
    let more = [("word/vbaProject.bin", &project[..]), ("_xmlsignatures/origin.sigs", b"")];
    word("application/vnd.ms-word.document.macroEnabled.main", "", &links, &more)
}

/// A field whose code is split over one run for each piece.
pub fn field(pieces: &[&str]) -> String {
    let mark = |kind| format!(r#"<w:r><w:fldChar w:fldCharType="{kind}"/></w:r>"#);
    let code = String::from_iter(pieces.iter().map(|piece| {
        format!(r#"<w:r><w:instrText xml:space="preserve">{piece}</w:instrText></w:r>"#)
    }));
    [mark("begin"), code, mark("separate"), "<w:r><w:t>so far</w:t></w:r>".into(), mark("end")]
        .concat()
}

pub fn xlsx(formula: &str) -> Vec<u8> {
    let main = format!(r#"xmlns="{SCHEMAS}/spreadsheetml/2006/main" xmlns:r="{KINDS}""#);
    let book = format!(
        r#"<workbook {main}><sheets><sheet name="A" sheetId="1" r:id="r1"/></sheets></workbook>"#
    );
    let sheet = format!(
        r#"<worksheet {main}><sheetData><row r="1"><c r="A1"><f>{formula}</f><v>7</v></c></row></sheetData></worksheet>"#
    );
    let kinds = ["sheet.main", "worksheet"].map(|kind| format!("{OFFICE}.spreadsheetml.{kind}"));
    package(
        &[
            ("xl/workbook.xml", &kinds[0], &book, &[("worksheet", "worksheets/1.xml")]),
            ("xl/worksheets/1.xml", &kinds[1], &sheet, &[]),
        ],
        &[],
    )
}

/// `click` is what its one shape does on a click.
pub fn pptx(click: &str, links: Links) -> Vec<u8> {
    let main = format!(
        r#"xmlns:p="{SCHEMAS}/presentationml/2006/main" xmlns:a="{SCHEMAS}/drawingml/2006/main" xmlns:r="{KINDS}""#
    );
    let show = format!(
        r#"<p:presentation {main}><p:sldIdLst><p:sldId id="256" r:id="r1"/></p:sldIdLst></p:presentation>"#
    );
    let slide = format!(
        r#"<p:sld {main}><p:cSld><p:spTree><p:sp><p:nvSpPr><p:cNvPr id="2" name="a">{click}</p:cNvPr></p:nvSpPr><p:txBody><a:p><a:r><a:t>Plans</a:t></a:r></a:p></p:txBody></p:sp></p:spTree></p:cSld></p:sld>"#
    );
    let kinds =
        ["presentation.main", "slide"].map(|kind| format!("{OFFICE}.presentationml.{kind}"));
    package(
        &[
            ("ppt/presentation.xml", &kinds[0], &show, &[("slide", "slides/1.xml")]),
            ("ppt/slides/1.xml", &kinds[1], &slide, links),
        ],
        &[],
    )
}

pub fn odt(body: &str, more: Members) -> Vec<u8> {
    let kind = "application/vnd.oasis.opendocument.text";
    let content = format!(
        r#"<?xml version="1.0"?><office:document-content xmlns:office="{OPEN}:office:1.0" xmlns:text="{OPEN}:text:1.0" xmlns:draw="{OPEN}:drawing:1.0" xmlns:xlink="http://www.w3.org/1999/xlink"><office:body><office:text><text:p>My career</text:p>{body}</office:text></office:body></office:document-content>"#
    );
    let paths = [("/", kind), ("content.xml", "text/xml")]
        .into_iter()
        .chain(more.iter().map(|(name, _)| (*name, "text/xml")));
    let entries = String::from_iter(paths.map(|(path, kind)| {
        format!(
            r#"<manifest:file-entry manifest:full-path="{path}" manifest:media-type="{kind}"/>"#
        )
    }));
    let manifest = format!(
        r#"<?xml version="1.0"?><manifest:manifest xmlns:manifest="{OPEN}:manifest:1.0">{entries}</manifest:manifest>"#
    );
    zip(&[
        &[
            ("mimetype", kind.as_bytes()),
            ("content.xml", content.as_bytes()),
            ("META-INF/manifest.xml", manifest.as_bytes()),
        ],
        more,
    ]
    .concat())
}

/// A page of text, with more entries in its catalogue and in its page.
pub fn letter(catalog: &str, page: &str) -> Vec<u8> {
    let font = "/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>";
    pdf(&[
        format!("<</Type/Catalog/Pages 2 0 R{catalog}>>").into(),
        b"<</Type/Pages/Kids[3 0 R]/Count 1>>".into(),
        format!("<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents 4 0 R{font}{page}>>")
            .into(),
        pdf_stream("", b"BT /F 12 Tf 50 700 Td (My career) Tj ET"),
        pdf_stream("", b"an attached note"),
    ])
}

pub fn utf16(text: &[u8]) -> Vec<u8> {
    format!("\u{feff}{}", String::from_utf8_lossy(text))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect()
}

/// Each with the rule that it breaks. The step `active_content` repairs them all.
pub fn with_active_content() -> Vec<(&'static str, &'static str, Vec<u8>)> {
    let module = br#"<?xml version="1.0"?><s:module xmlns:s="http://openoffice.org/2000/script">Sub A</s:module>"#;
    let xhtml = |content: &str| {
        svg(&format!(
            r#"<foreignObject><div xmlns="http://www.w3.org/1999/xhtml">{content}</div></foreignObject>"#
        ))
    };
    let submit = format!("<</S/SubmitForm/F({AWAY})>>");
    vec![
        ("macro", "macro.docm", docm()),
        ("macro", "dde.docx", docx(&field(&["DDEAUTO calc x"]), &[], &[])),
        ("macro", "split-dde.docx", docx(&field(&[" d", "D&#69;", "auto calc", " x"]), &[], &[])),
        (
            "macro",
            "simple-dde.docx",
            docx(
                r#"<w:fldSimple w:instr="DDE calc x"><w:r><w:t>so far</w:t></w:r></w:fldSimple>"#,
                &[],
                &[],
            ),
        ),
        ("macro", "dde-cell.xlsx", xlsx("calc|'x'!A0")),
        (
            "macro",
            "program.pptx",
            pptx(
                r#"<a:hlinkClick r:id="r1" action="ppaction://program"/>"#,
                &[("hyperlink", "file:///calc")],
            ),
        ),
        ("macro", "basic.odt", odt("", &[("Basic/Standard/A.xml", module)])),
        (
            "macro",
            "dde-link.odt",
            odt(
                r#"<text:dde-connection-decls><text:dde-connection-decl office:name="a" office:dde-application="calc"/></text:dde-connection-decls>"#,
                &[],
            ),
        ),
        (
            "embedded_file",
            "object.docx",
            docx("", &[("oleObject", "embeddings/a.bin")], &[("word/embeddings/a.bin", b"data")]),
        ),
        ("macro", "server.xlsx", xlsx(r#"IF(1,7,RTD("calc","","x"))"#)),
        (
            "macro",
            "macro-link.odt",
            odt(
                r#"<text:p><text:a xlink:href="vnd.sun.star.script:a">here</text:a></text:p>"#,
                &[],
            ),
        ),
        ("remote_content", "workbook.xlsx", xlsx(&format!("IF(1,7,'{AWAY}/[a.xlsx]S'!A1)"))),
        (
            "remote_content",
            "vml.docx",
            docx(
                &format!(
                    r#"<w:r><w:pict><v:imagedata xmlns:v="urn:schemas-microsoft-com:vml" src="{AWAY}"/></w:pict></w:r>"#
                ),
                &[],
                &[],
            ),
        ),
        (
            "embedded_file",
            "attachment.pdf",
            letter("/Names<</EmbeddedFiles<</Names[(a)<</F(a)/EF<</F 5 0 R>>>>]>>>>", ""),
        ),
        ("script", "open-script.pdf", letter("/OpenAction<</S/JavaScript/JS(1)>>", "")),
        ("script", "element.svg", svg("<script>1</script><g/>")),
        ("script", "wide-handler.svg", utf16(&svg(r#"<svg onload="1"/>"#))),
        ("script", "frame-data.svg", xhtml(r#"<iframe src="data:text/xml,%3Ca/%3E"/>"#)),
        ("remote_content", "template.docx", docx("", &[("attachedTemplate", AWAY)], &[])),
        ("remote_content", "frame.docx", docx("", &[("frame", AWAY)], &[])),
        (
            "remote_content",
            "share.docx",
            docx(&field(&["INCLUDE", r#"PICTURE "\\\\away.invalid\\a.png""#]), &[], &[]),
        ),
        ("remote_content", "web-cell.xlsx", xlsx(&format!(r#"_xlfn.WEBSERVICE("{AWAY}")"#))),
        ("remote_content", "linked.pptx", pptx("", &[("oleObject", AWAY)])),
        (
            "remote_content",
            "picture.odt",
            odt(&format!(r#"<draw:frame><draw:image xlink:href="{AWAY}"/></draw:frame>"#), &[]),
        ),
        ("remote_content", "submit.pdf", letter(&format!("/OpenAction{submit}"), "")),
        (
            "remote_content",
            "chained.pdf",
            letter("", &format!("/AA<</O<</S/Named/N/NextPage/Next[{submit}]>>>>")),
        ),
        (
            "remote_content",
            "go-to.pdf",
            letter(r"/OpenAction<</S/GoToR/F(\\\\away.invalid\\a)/D[0/Fit]>>", ""),
        ),
        (
            "remote_content",
            "outside.svg",
            svg(&format!(r#"<image width="9" height="9" href="{AWAY}"/>"#)),
        ),
        (
            "remote_content",
            "filter.svg",
            svg(&format!(
                r#"<filter id="f"><feImage href="{AWAY}"/></filter><rect width="9" height="9" filter="url(#f)"/>"#
            )),
        ),
        (
            "remote_content",
            "import.svg",
            svg(&format!(r"<style>@\69mport '{AWAY}'; g {{ fill: red }}</style>")),
        ),
        (
            "remote_content",
            "paint.svg",
            svg(&format!(r#"<rect width="9" height="9" style="mask-image: URL({AWAY})"/>"#)),
        ),
        (
            "remote_content",
            "refresh.svg",
            xhtml(&format!(r#"<meta http-equiv="refresh" content="0;url={AWAY}"/>"#)),
        ),
        ("remote_content", "form.svg", xhtml(&format!(r#"<form action="{AWAY}"><input/></form>"#))),
    ]
}

/// Each has a link that must be clicked, or something else that looks active and is not.
pub fn harmless() -> Vec<(&'static str, Vec<u8>)> {
    vec![
        ("link.docx", docx(&field(&["HYPERLINK ", AWAY]), &[("hyperlink", AWAY)], &[])),
        (
            "about-dde.docx",
            docx(
                "<w:r><w:t>DDEAUTO is a field</w:t></w:r>",
                &[("attachedTemplate", "file:///C:/Normal.dotm")],
                &[],
            ),
        ),
        ("sum.xlsx", xlsx(r#"IF(B1="a|b!",SUM(B1:B9),7)"#)),
        ("link.pptx", pptx(r#"<a:hlinkClick r:id="r1"/>"#, &[("hyperlink", AWAY)])),
        (
            "link.odt",
            odt(&format!(r#"<text:p><text:a xlink:href="{AWAY}">here</text:a></text:p>"#), &[]),
        ),
        (
            "link.pdf",
            letter(
                "/OpenAction[3 0 R/Fit]",
                &format!("/Annots[<</Subtype/Link/Rect[0 0 9 9]/A<</S/URI/URI({AWAY})>>>>]"),
            ),
        ),
        ("link.svg", svg(&format!(r##"<a href="{AWAY}"><use href="#a" fill="url(#b)"/></a>"##))),
    ]
}

//! PDF, Office and e-mail.

use cordon_domain::GapReason;
use image::imageops;

use crate::forms::{self, PDF_PICTURE, pdf_page, pdf_stream, words};
use crate::support::*;

fn pdf_drawing(matrix: &str, objects: &[Vec<u8>]) -> Vec<u8> {
    pdf_page("/XObject<</P 5 0 R>>", format!("{matrix} cm /P Do").as_bytes(), objects)
}

#[test]
fn a_pdf_picture_is_turned_as_the_page_shows_it() {
    let upright = decode(&HARMLESS);
    for (matrix, shown) in [
        ("9 0 0 -9 0 9", imageops::flip_vertical(&upright)),
        ("-9 0 0 9 9 0", imageops::flip_horizontal(&upright)),
        ("0 9 -9 0 9 0", imageops::rotate270(&upright)),
        ("0 -9 9 0 0 9", imageops::rotate90(&upright)),
        ("0 9 9 0 0 0", imageops::flip_horizontal(&imageops::rotate270(&upright))),
    ] {
        let seen = see(&pdf_drawing(matrix, &[forms::pdf_jpeg(&HARMLESS)]));
        assert_eq!(seen.shows(&encode(shown)).page, Some(1));
    }
}

#[test]
fn pdf_pictures_are_found_in_all_their_guises() {
    let identity = "9 0 0 9 0 0";
    let size = "/Subtype/Image/Width 128/Height 128";
    let jpeg_2000 = pdf_stream(&format!("{size}/Filter/JPXDecode"), &fixture("picture.jp2"));
    let inverted: Vec<u8> = forms::raw_rgb(&FLAGGED).iter().map(|sample| !sample).collect();
    let entries = format!("{PDF_PICTURE}/ColorSpace/DeviceRGB/Decode[1 0 1 0 1 0]");
    let understated = patched(&forms::pdf_jpeg(&FLAGGED), b"/Width", 7, b"001");
    for picture in [jpeg_2000, pdf_stream(&entries, &inverted), understated] {
        see(&pdf_drawing(identity, &[picture])).shows(&FLAGGED);
    }
    let picture = forms::pdf_jpeg(&FLAGGED);
    let never_drawn =
        pdf_page("/XObject<</Odd#20Name 5 0 R>>", b"", std::slice::from_ref(&picture));
    see(&never_drawn).shows(&FLAGGED);
    let pdf = pdf_drawing(identity, &[picture]);
    see(&[b"junk before the header\n", &*pdf].concat()).shows(&FLAGGED);
    see(&pdf[..position(&pdf, b"xref")]).shows(&FLAGGED);
}

#[test]
fn a_pdf_picture_made_of_its_mask_is_seen() {
    let grey = imageops::grayscale(&fitted(&decode(&HARMLESS)));
    let opacity: Vec<u8> = grey.iter().map(|sample| !sample).collect();
    let dot =
        "/Subtype/Image/Width 1/Height 1/BitsPerComponent 8/ColorSpace/DeviceGray/SMask 6 0 R";
    let mask = pdf_stream(&format!("{PDF_PICTURE}/ColorSpace/DeviceGray"), &opacity);
    let seen = see(&pdf_drawing("9 0 0 9 0 0", &[pdf_stream(dot, &[0]), mask]));
    seen.shows(&encode(grey));
    assert_eq!(seen.pictures.len(), 1);
}

#[test]
fn a_pdf_that_opens_without_a_password_is_read() {
    for name in ["empty-password-rc4.pdf", "empty-password-aes.pdf"] {
        see(&fixture(name)).shows(&FLAGGED);
        let (parts, gaps) = parts(&fixture(name));
        assert_eq!(gaps, []);
        let attachment = parts.iter().find(|(_, content)| *content == marked()).unwrap();
        assert_eq!(attachment.0.as_deref(), Some("marked.txt"));
    }
}

#[test]
fn damage_to_a_pdf_is_a_gap_only_where_it_can_hide_something() {
    let pdf = pdf_drawing("9 0 0 9 0 0", &[forms::pdf_jpeg(&FLAGGED)]);
    assert_gap(&see(&pdf[..pdf.len() / 2]).gaps, GapReason::Undecodable, "PDF");
    let garbled = patched(&pdf, b"\xff\xd8\xff", 0, &[7; 700]);
    assert_gap(&see(&garbled).gaps, GapReason::Undecodable, "page 1: the picture in object 5");
    assert_gap(&see(b"%PDF-1.4\nA stub.\n%%EOF\n").gaps, GapReason::Undecodable, "PDF");
    see(b"Files that begin with %PDF-1.4 hold a stream\nor two.").is_empty_and_complete();
    see(&pdf_page("", b"BT (BI text) Tj ET", &[])).is_empty_and_complete();
}

#[test]
fn encrypted_documents_are_gaps_for_both_engines_at_any_depth() {
    let odf = br#"<manifest:file-entry><manifest:encryption-data/></manifest:file-entry>"#;
    let epub = br#"<EncryptionMethod Algorithm="http://www.w3.org/2001/04/xmlenc#aes128-cbc"/>"#;
    let word = [b"\xec\xa5".as_slice(), &[0; 8], &[0, 1], &[0; 99]].concat();
    let excel = b"\x09\x08\x04\0\0\x06\x05\0\x2f\0\x02\0\x01\0";
    let files = [
        ("pdf", fixture("password.pdf")),
        ("ooxml", compound(&[("EncryptionInfo", b"1"), ("EncryptedPackage", b"2")])),
        ("doc", compound(&[("WordDocument", &word)])),
        ("xls", compound(&[("Workbook", excel)])),
        ("ppt", compound(&[("Current User", &words(&[0, 0, 20, 0xf3d1_c4df]))])),
        ("odt", forms::zip(&[("META-INF/manifest.xml", odf)])),
        ("epub", forms::zip(&[("META-INF/encryption.xml", epub)])),
        ("s/mime", forms::mail("application/pkcs7-mime; smime-type=enveloped-data", b"0")),
        ("zip", patched(&forms::zip(&[("file", b"text")]), b"PK\x01\x02", 8, &[1])),
        ("7z", fixture("password.7z")),
        ("7z names", fixture("password-on-names.7z")),
        ("rar 4", forms::rar4(&[7; 32], 4)),
        ("rar 5", forms::rar5_with(&[7; 32], &[&[36, 1, 0, 0, 15][..], &[7; 32]].concat())),
    ];
    for (name, file) in files {
        let nested = gzip(&forms::zip(&[(name, &file)]));
        for (reading, words) in
            [(parts(&file).1, ""), (see(&file).gaps, ""), (parts(&nested).1, name)]
        {
            assert_gap(&reading, GapReason::Encrypted, words);
        }
    }
}

#[test]
fn documents_without_a_password_are_no_gaps() {
    let fonts = br#"<EncryptionMethod Algorithm="http://www.idpf.org/2008/embedding"/>"#;
    let lines_only = [words(&[1, 88]), vec![0; 32], b" EMF".to_vec(), vec![0; 44], words(&[14, 8])];
    for file in [
        compound(&[("WordDocument", &[b"\xec\xa5".as_slice(), &[0; 99]].concat())]),
        compound(&[("Workbook", b"\x09\x08\x02\0\0\x06\x0a\0\0\0\x2f\0\0\0")]),
        forms::zip(&[("META-INF/encryption.xml", fonts), ("META-INF/manifest.xml", b"<a/>")]),
        forms::zip(&[("word/media/image1.emf", &lines_only.concat())]),
        forms::mail("application/pkcs7-mime; smime-type=signed-data", b"0"),
        b"From: a@example.com\nSubject: Hello\n\nNo pictures here.\n".to_vec(),
        b"<html><img src=\"data:image/png;base64,{{ logo }}\">".to_vec(),
    ] {
        see(&file).is_empty_and_complete();
        assert_eq!(parts(&file).1, []);
    }
}

#[test]
fn legacy_office_files_and_outlook_messages_give_their_pictures() {
    let record = [b"\0\x6e\x1e\xf0", &*words(&[FLAGGED.len() + 17]), &[0; 17], &FLAGGED].concat();
    let package = [&[0; 4][..], b"\x02\0a\0b\0\0\0\x03\0", &words(&[2]), b"c\0"].concat();
    let package = [package, words(&[FLAGGED.len()]), FLAGGED.clone()].concat();
    for stream in
        [("Pictures", &*record), ("\u{1}Ole10Native", &package), ("__substg1.0_37010102", &FLAGGED)]
    {
        see(&compound(&[stream])).shows(&FLAGGED);
    }
}

#[test]
fn mail_is_read_however_it_is_put_together() {
    let mail = forms::mail("image/png", &FLAGGED);
    let relays = "X-Relay: one of many that came before\r\n".repeat(200);
    assert_eq!(see(&mail).shows(&FLAGGED).member.as_deref(), Some("attached"));
    see(&[relays.as_bytes(), &mail].concat()).shows(&FLAGGED);
    see(mail.strip_suffix(b"--cut--\r\n").unwrap()).shows(&FLAGGED);

    let headers = "From: a@example.com\nTo: b@example.com\nContent-Type:";
    let html = format!("{headers} text/html\n\nLook: <img src='{}'>\n", forms::data_url(&FLAGGED));
    see(html.as_bytes()).shows(&FLAGGED);
    let forwarded = [format!("{headers} message/rfc822\n\n").into_bytes(), mail].concat();
    see(&forwarded).shows(&FLAGGED);
    let quoted: String = FLAGGED.iter().map(|byte| format!("={byte:02X}=\n")).collect();
    let encoding = "Content-Transfer-Encoding: quoted-printable";
    see(format!("{headers} image/png\n{encoding}\n\n{quoted}").as_bytes()).shows(&FLAGGED);
}

//! Builders of "format X holding picture P". Self-contained, so that other test targets can
//! include it by path: it needs only the zip crate, ffmpeg, heif-enc and bsdtar.
#![allow(dead_code, clippy::unwrap_used)]

use std::io::{Cursor, Write};
use std::process::{self, Command};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, OnceLock};
use std::{env, fs};

use zip::CompressionMethod;
use zip::write::SimpleFileOptions;

/// Takes a picture as PNG or JPEG, and gives a file that shows it.
pub type Builder = fn(&[u8]) -> Vec<u8>;

pub const STILLS: &[(&str, Builder)] = &[
    ("jpeg", jpeg),
    ("jpeg with trailing bytes", |p| [jpeg(p), b"trailing".repeat(50)].concat()),
    ("jpeg cut short", |p| jpeg(p).split_last_chunk::<200>().unwrap().0.to_vec()),
    ("lossless jpeg", |p| ffmpeg(p, "-c:v ljpeg -pix_fmt bgr24 -f image2", "jpg")),
    ("png", png),
    ("png with a palette", |p| ffmpeg(p, PALETTE, "png")),
    ("png with 16 bits and alpha", |p| ffmpeg(p, "-pix_fmt rgba64be", "png")),
    ("webp", |p| ffmpeg(p, "-c:v libwebp -quality 90", "webp")),
    ("gif", gif),
    ("bmp", bmp),
    ("ico", |p| ffmpeg(p, "-s 256x256 -c:v bmp -pix_fmt bgra", "ico")),
    ("ico holding a png", |p| ffmpeg(p, "-s 256x256 -c:v png -pix_fmt rgba", "ico")),
    ("tiff", |p| ffmpeg(p, "-pix_fmt rgb48le -compression_algo lzw", "tiff")),
    ("tiff with a palette", |p| ffmpeg(p, PALETTE, "tiff")),
    ("avif", |p| ffmpeg(p, "-cpu-used 8 -crf 20 -pix_fmt yuv420p", "avif")),
    ("heic", |p| heic(&[&png(p)])),
    ("heic, second picture", |p| heic(&[&grey(), &png(p)])),
    ("jpeg xl", |p| ffmpeg(p, "-c:v libjxl -effort 3 -pix_fmt rgb24", "jxl")),
    ("svg", |p| svg(&format!(r#"<image width="9" height="9" href="{}"/>"#, data_url(p)))),
    ("svg, in a style", |p| svg(&format!("<style>svg{{background:url({})}}</style>", data_url(p)))),
    ("jpeg 2000", |p| ffmpeg(p, "-c:v jpeg2000 -pix_fmt rgb24 -q:v 1", "jp2")),
    ("jpeg-ls", |p| ffmpeg(p, "-c:v jpegls -pix_fmt rgb24 -f image2", "jls")),
    ("jpeg behind a jpeg", |p| [jpeg(&grey()), vec![0; 99], jpeg(p)].concat()),
    ("pam", |p| ffmpeg(p, "-pix_fmt rgba", "pam")),
    ("tga", |p| ffmpeg(p, "-pix_fmt bgr24", "tga")),
    ("pcx", |p| ffmpeg(p, "-pix_fmt rgb24", "pcx")),
    ("sgi", |p| ffmpeg(p, "-pix_fmt rgb24", "sgi")),
    ("icns", |p| {
        [b"icns\0\0\0\0ic08", &(8 + png(p).len() as u32).to_be_bytes()[..], &png(p)].concat()
    }),
    ("emf", emf),
    ("wmf", wmf),
];

/// The picture comes after a black lead-in.
pub const MOVING: &[(&str, Builder)] = &[
    ("animated gif", |p| ffmpeg(&movie(p, "-c:v png", "mov"), PALETTE, "gif")),
    ("animated png", |p| movie(p, "-f apng", "png")),
    ("animated webp", |p| movie(p, "-c:v libwebp_anim -quality 90", "webp")),
    ("animated avif", |p| movie(p, "-cpu-used 8 -crf 20 -pix_fmt yuv420p", "avif")),
    ("mp4", mp4),
    ("mov", |p| movie(p, "-c:v mjpeg -q:v 2", "mov")),
    ("webm", |p| movie(p, "-c:v libvpx -b:v 2M -deadline realtime -live 1", "webm")),
    ("mkv", |p| movie(p, H264, "mkv")),
    ("avi", |p| movie(p, "-c:v mpeg4 -q:v 2", "avi")),
    ("flv", |p| movie(p, H264, "flv")),
    ("mpeg-ts", |p| movie(p, H264, "ts")),
    ("wmv", |p| movie(p, "-c:v wmv2 -q:v 2", "wmv")),
    ("realmedia", |p| movie(p, "-c:v rv20 -q:v 2", "rm")),
    ("ivf", |p| movie(p, "-c:v libvpx -b:v 2M -deadline realtime", "ivf")),
    ("bare mpeg-2", |p| movie(p, "-c:v mpeg2video -q:v 2 -r 25", "m2v")),
    ("motion photo", |p| [jpeg(&grey()), b"MotionPhoto_Data".to_vec(), mp4(p)].concat()),
    ("mkv, second stream", |p| ffmpeg(p, &format!("{BLACK} -map 1 -map 0 {H264}"), "mkv")),
];

pub const DOCUMENTS: &[(&str, Builder)] = &[
    ("pdf", |p| pdf_page("/XObject<</P 5 0 R>>", b"9 0 0 9 0 0 cm /P Do", &[pdf_jpeg(p)])),
    ("pdf, inline", |p| pdf_page("", &pdf_inline(p), &[])),
    ("pdf, in a pattern", pdf_pattern),
    ("pdf, attached", |p| pdf_attachment("photo.jpg", &jpeg(p))),
    ("docx", |p| zip(&[("[Content_Types].xml", b"<Types/>"), ("word/media/image1.png", &png(p))])),
    ("docx with emf", |p| zip(&[("[Content_Types].xml", b"<Types/>"), ("word/1.emf", &emf(p))])),
    ("odt", |p| zip(&[("mimetype", ODT.as_bytes()), ("Pictures/1.jpg", &jpeg(p))])),
    ("flat odt", |p| {
        let picture = format!("<office:binary-data>{}</office:binary-data>", base64(&jpeg(p)));
        format!("<?xml version=\"1.0\"?><office:document>{picture}</office:document>").into()
    }),
    ("epub", |p| zip(&[("mimetype", b"application/epub+zip"), ("OEBPS/cover.jpg", &jpeg(p))])),
    ("html", |p| format!("<!DOCTYPE html><img src=\"{}\">", data_url(p)).into()),
    ("json with escapes", |p| format!("{{\"a\":\"{}\"}}", data_url(p).replace('/', "\\/")).into()),
    ("url with escapes", |p| {
        format!("?q={}", data_url(p).replace('/', "%2F").replace('+', "%2B")).into()
    }),
    ("html, all escaped", |p| {
        data_url(p).bytes().flat_map(|it| format!("&#{it};").into_bytes()).collect()
    }),
    ("text in utf-16", |p| {
        format!("\u{feff}See {}", data_url(p)).encode_utf16().flat_map(u16::to_be_bytes).collect()
    }),
    ("json inside json", |p| data_url(p).replace('/', r"\\\/").into()),
    ("html inside an attribute", |p| data_url(p).replace('/', "&amp;#47;").into()),
    ("base64 for urls", |p| base64(&jpeg(p)).replace('/', "_").replace('+', "-").into()),
    ("list of lines", |p| {
        let digits = base64(&png(p));
        let lines = digits.as_bytes().chunks(76).map(|it| [b"\"", it, b"\\n\""].concat());
        lines.collect::<Vec<_>>().join(&b",\n "[..])
    }),
    ("text with a control character", |p| format!("See\0\x01 {}", data_url(p)).into()),
    ("utf-32 without a mark", |p| data_url(p).bytes().flat_map(|it| [it, 0, 0, 0]).collect()),
    ("xwd", |p| ffmpeg(p, "-pix_fmt rgb24", "xwd")),
    ("fictionbook", |p| {
        format!("<?xml?><FictionBook><binary>{}</binary>", base64(&jpeg(p))).into()
    }),
    ("rtf with binary data", |p| {
        [
            format!("{{\\rtf1{{\\pict{{\\*\\blipuid ab}}\\bin{} ", wmf(p).len()).into(),
            wmf(p),
            b"}}".to_vec(),
        ]
        .concat()
    }),
    ("aiff cover", |p| ffmpeg(&cover(p, "mp3"), "-c:v copy -write_id3v2 1", "aiff")),
    ("e-mail", |p| mail("image/jpeg", &jpeg(p))),
    ("e-mail, labelled as text", |p| mail("text/plain; charset=utf-8", &jpeg(p))),
    ("e-mail, forwarded", |p| mail("message/rfc822", &mail("image/jpeg", &jpeg(p)))),
    ("mbox", |p| {
        let messages = [mail("text/plain", b"Hello"), mail("image/jpeg", &jpeg(p))];
        messages
            .map(|it| [b"From a@example.com Thu Jan  1 00:00:00 1970\n", &*it].concat())
            .concat()
    }),
    ("m4a cover", |p| cover(p, "m4a")),
    ("mp3 cover", |p| cover(p, "mp3")),
    ("flac cover", |p| cover(p, "flac")),
];

/// Unlike the builders above, these take any file.
pub const ARCHIVES: &[(&str, Builder)] = &[
    ("zip", |f| zip(&[("file", f)])),
    ("zip with bzip2", |f| zip_with(CompressionMethod::Bzip2, &[("file", f)])),
    ("zip with xz", |f| zip_with(CompressionMethod::Xz, &[("file", f)])),
    ("zip with zstd", |f| zip_with(CompressionMethod::Zstd, &[("file", f)])),
    ("zip behind text", |f| [b"#!/bin/sh\nexit\n".to_vec(), zip(&[("file", f)])].concat()),
    ("zip before a zip", |f| [zip(&[("file", f)]), zip(&[("other", b"text")])].concat()),
    ("zip behind a zip", |f| [zip(&[("other", b"text")]), zip(&[("file", f)])].concat()),
    ("tar", |f| bsdtar("--format ustar", f)),
    ("tar behind a tar", |f| [bsdtar("", b"text"), bsdtar("", &zip(&[("file", f)]))].concat()),
    ("tar.gz", |f| bsdtar("-z", f)),
    ("tar.bz2", |f| bsdtar("-j", f)),
    ("tar.xz", |f| bsdtar("-J", f)),
    ("tar.zst", |f| bsdtar("--zstd", f)),
    ("tar.lzma", |f| bsdtar("--lzma", f)),
    ("tar.lz4", |f| bsdtar("--lz4", f)),
    ("tar.lz", |f| bsdtar("--lzip", f)),
    ("tar.Z", |f| bsdtar("-Z", f)),
    ("7z", |f| bsdtar("--format 7zip", f)),
    ("7z with bzip2", |f| bsdtar("--format 7zip --options compression=bzip2", f)),
    ("7z self-extractor", |f| [windows_program(), bsdtar("--format 7zip", f)].concat()),
    ("rar 4", |f| rar4(f, 0)),
    ("rar 5", rar5),
    ("rar self-extractor", |f| [windows_program(), rar5(f), b"certificate".to_vec()].concat()),
    ("rar before a zip", |f| [rar4(f, 0), zip(&[("other", b"text")])].concat()),
    ("warc", |f| warc(&[b"HTTP/1.1 200 OK\r\n\r\n", f].concat())),
    ("warc.gz of chunks", |f| {
        let chunks = f
            .chunks(999)
            .map(|chunk| [format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
        let head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
        let reply = [&head[..], &Vec::from_iter(chunks).concat(), b"0\r\n\r\n"].concat();
        [&b"HTTP/1.1 204 No Content\r\n\r\n"[..], &reply]
            .map(|reply| bsdtar("--format raw -z", &warc(reply)))
            .concat()
    }),
    ("cpio", |f| bsdtar("--format newc", f)),
    ("ar", |f| bsdtar("--format ar", f)),
    ("iso", |f| bsdtar("--format iso9660", f)),
    ("xar", |f| bsdtar("--format xar", f)),
    ("nested", |f| zip(&[("inner", &bsdtar("--zstd", &rar5(&bsdtar("--format 7zip", f))))])),
];

pub fn all() -> Vec<(&'static str, Builder)> {
    [STILLS, MOVING, DOCUMENTS, ARCHIVES].concat()
}

const ODT: &str = "application/vnd.oasis.opendocument.text";
const PALETTE: &str = "-vf split[a][b];[a]palettegen[p];[b][p]paletteuse=dither=none";
const LEAD_IN: &str = "loop=3:1,setpts=N/TB,drawbox=t=fill:c=black:enable='lt(n,2)' -r 1";
const BLACK: &str = "-f lavfi -i color=black:s=64x64:r=1:d=2";
pub const H264: &str = "-c:v libx264 -preset ultrafast -crf 16 -pix_fmt yuv420p";

/// Runs `command` in a folder that holds `inputs`, and returns the file `output`. Results are
/// remembered, since many forms start from the same JPEG.
pub fn run(command: &str, inputs: &[(&str, &[u8])], output: &str) -> Vec<u8> {
    type Made = ((String, Vec<Vec<u8>>), &'static OnceLock<Vec<u8>>);
    static KNOWN: Mutex<Vec<Made>> = Mutex::new(Vec::new());
    static FOLDERS: AtomicU32 = AtomicU32::new(0);
    let key = (command.to_owned(), inputs.iter().map(|(_, bytes)| bytes.to_vec()).collect());
    let mut known = KNOWN.lock().unwrap();
    let result = known.iter().find(|(other, _)| *other == key).map(|(_, result)| *result);
    let result = result.unwrap_or_else(|| Box::leak(Box::default()));
    known.push((key, result));
    drop(known);
    let make = || {
        let number = FOLDERS.fetch_add(1, Ordering::Relaxed);
        let folder = env::temp_dir().join(format!("cordon-forms-{}-{number}", process::id()));
        fs::create_dir_all(&folder).unwrap();
        inputs.iter().for_each(|(name, bytes)| fs::write(folder.join(name), bytes).unwrap());
        let mut words = command.split_whitespace();
        let ran = Command::new(words.next().unwrap()).args(words).current_dir(&folder).output();
        let made = fs::read(folder.join(output));
        fs::remove_dir_all(&folder).unwrap();
        let ran = ran.unwrap_or_else(|error| panic!("{command}: {error}"));
        assert!(ran.status.success(), "{command}: {}", String::from_utf8_lossy(&ran.stderr));
        made.unwrap()
    };
    result.get_or_init(make).clone()
}

pub fn ffmpeg(input: &[u8], options: &str, extension: &str) -> Vec<u8> {
    let output = format!("out.{extension}");
    run(&format!("ffmpeg -v error -i in {options} {output}"), &[("in", input)], &output)
}

pub fn jpeg(picture: &[u8]) -> Vec<u8> {
    ffmpeg(picture, "-q:v 2 -pix_fmt yuvj444p", "jpg")
}

pub fn png(picture: &[u8]) -> Vec<u8> {
    ffmpeg(picture, "-pix_fmt rgb24", "png")
}

pub fn gif(picture: &[u8]) -> Vec<u8> {
    ffmpeg(picture, PALETTE, "gif")
}

pub fn bmp(picture: &[u8]) -> Vec<u8> {
    ffmpeg(picture, "-pix_fmt bgr24", "bmp")
}

fn grey() -> Vec<u8> {
    run("ffmpeg -v error -f lavfi -i color=gray:s=64x64 -frames:v 1 out.png", &[], "out.png")
}

pub fn heic(pngs: &[&[u8]]) -> Vec<u8> {
    let inputs: Vec<_> = ["1.png", "2.png"].into_iter().zip(pngs.iter().copied()).collect();
    let names = inputs.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" ");
    run(&format!("heif-enc -q 60 -p preset=ultrafast -o out.heic {names}"), &inputs, "out.heic")
}

/// Two seconds of black, then two of the picture.
pub fn movie(picture: &[u8], options: &str, extension: &str) -> Vec<u8> {
    ffmpeg(picture, &format!("-vf {LEAD_IN} {options}"), extension)
}

pub fn mp4(picture: &[u8]) -> Vec<u8> {
    movie(picture, H264, "mp4")
}

pub fn cover(picture: &[u8], extension: &str) -> Vec<u8> {
    let options = "-f lavfi -i sine=d=1 -map 1 -map 0 -c:v copy -disposition:v attached_pic";
    ffmpeg(&jpeg(picture), options, extension)
}

pub fn svg(content: &str) -> Vec<u8> {
    format!(r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 9 9">{content}</svg>"#).into()
}

pub fn data_url(picture: &[u8]) -> String {
    format!("data:image/jpeg;base64,{}", base64(&jpeg(picture)))
}

pub fn words(values: &[usize]) -> Vec<u8> {
    values.iter().flat_map(|&value| (value as u32).to_le_bytes()).collect()
}

fn emf(picture: &[u8]) -> Vec<u8> {
    let bitmap = bmp(picture).split_off(14);
    let header = [words(&[1, 88]), vec![0; 32], b" EMF".to_vec(), vec![0; 44]].concat();
    let stretch = [words(&[81, 80 + bitmap.len()]), vec![0; 40]].concat();
    let parts = words(&[80, 40, 120, bitmap.len() - 40, 0, 0xcc_0020, 9, 9]);
    [header, stretch, parts, bitmap, words(&[14, 20, 0, 16, 20])].concat()
}

fn wmf(picture: &[u8]) -> Vec<u8> {
    let bitmap = bmp(picture).split_off(14);
    let header = [b"\x01\0\x09\0\0\x03".to_vec(), vec![0; 12]].concat();
    let stretch = [words(&[14 + bitmap.len() / 2]), vec![0x43, 0x0f], vec![0; 22]].concat();
    [header, stretch, bitmap, vec![3, 0, 0, 0, 0, 0]].concat()
}

/// Numbers the objects from 1. The first is the catalogue.
pub fn pdf(objects: &[Vec<u8>]) -> Vec<u8> {
    let mut file = b"%PDF-1.7\n".to_vec();
    let mut table = format!("xref\n0 {}\n0000000000 65535 f \n", objects.len() + 1);
    for (number, object) in (1..).zip(objects) {
        table += &format!("{:010} 00000 n \n", file.len());
        file.extend([format!("{number} 0 obj\n").as_bytes(), object, b"\nendobj\n"].concat());
    }
    let trailer = format!("trailer\n<</Size {}/Root 1 0 R>>", objects.len() + 1);
    file.extend(format!("{table}{trailer}\nstartxref\n{}\n%%EOF\n", file.len()).bytes());
    file
}

pub fn pdf_stream(entries: &str, data: &[u8]) -> Vec<u8> {
    let start = format!("<<{entries}/Length {}>>\nstream\n", data.len());
    [start.as_bytes(), data, b"\nendstream"].concat()
}

/// One page. The `more` objects are numbered from 5.
pub fn pdf_page(resources: &str, content: &[u8], more: &[Vec<u8>]) -> Vec<u8> {
    let page = "/Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents 4 0 R";
    let objects = [
        b"<</Type/Catalog/Pages 2 0 R>>".to_vec(),
        b"<</Type/Pages/Kids[3 0 R]/Count 1>>".to_vec(),
        format!("<<{page}/Resources<<{resources}>>>>").into(),
        pdf_stream("", content),
    ];
    pdf(&[&objects, more].concat())
}

pub const PDF_PICTURE: &str = "/Subtype/Image/Width 224/Height 224/BitsPerComponent 8";

pub fn pdf_jpeg(picture: &[u8]) -> Vec<u8> {
    let data = ffmpeg(picture, "-s 224x224 -q:v 2 -pix_fmt yuvj444p", "jpg");
    pdf_stream(&format!("{PDF_PICTURE}/ColorSpace/DeviceRGB/Filter/DCTDecode"), &data)
}

pub fn raw_rgb(picture: &[u8]) -> Vec<u8> {
    ffmpeg(picture, "-s 224x224 -pix_fmt rgb24 -f rawvideo", "rgb")
}

fn pdf_inline(picture: &[u8]) -> Vec<u8> {
    [b"BI /W 224 /H 224 /BPC 8 /CS /RGB ID ", &*raw_rgb(picture), b"\nEI\n"].concat()
}

fn pdf_pattern(picture: &[u8]) -> Vec<u8> {
    let tile = "/PatternType 1/PaintType 1/TilingType 1/BBox[0 0 1 1]/XStep 1/YStep 1";
    let pattern = pdf_stream(&format!("{tile}/Resources<</XObject<</P 6 0 R>>>>"), b"/P Do");
    let pixels = pdf_stream(&format!("{PDF_PICTURE}/ColorSpace/DeviceRGB"), &raw_rgb(picture));
    pdf_page("/Pattern<</T 5 0 R>>", b"/Pattern cs /T scn 0 0 9 9 re f", &[pattern, pixels])
}

pub fn pdf_attachment(name: &str, file: &[u8]) -> Vec<u8> {
    let hex: String = file.iter().map(|byte| format!("{byte:02x}")).collect();
    let specification = format!("<</Type/Filespec/F({name})/EF<</F 6 0 R>>>>").into();
    pdf_page("", b"", &[specification, pdf_stream("/Filter/ASCIIHexDecode", hex.as_bytes())])
}

pub fn mail(content_type: &str, attachment: &[u8]) -> Vec<u8> {
    let encoded = base64(attachment);
    let lines: Vec<_> = encoded.as_bytes().chunks(76).map(String::from_utf8_lossy).collect();
    let text = format!(
        "From: a@example.com\nTo: b@example.com\nSubject: Hello\nMIME-Version: 1.0\n\
         Content-Type: multipart/mixed; boundary=cut\n\n--cut\n\nSee the attachment.\n--cut\n\
         Content-Type: {content_type}\nContent-Disposition: attachment; filename=attached\n\
         Content-Transfer-Encoding: base64\n\n{}\n--cut--\n",
        lines.join("\n")
    );
    text.replace('\n', "\r\n").into()
}

pub fn base64(bytes: &[u8]) -> String {
    const DIGITS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let encode = |chunk: &[u8]| {
        let bits = (0..3).fold(0, |bits, at| bits << 8 | *chunk.get(at).unwrap_or(&0) as usize);
        let digit = |at: usize| DIGITS[bits >> (18 - 6 * at) & 63] as char;
        [0, 1, 2, 3].map(|at| if at <= chunk.len() { digit(at) } else { '=' })
    };
    bytes.chunks(3).flat_map(encode).collect()
}

pub fn zip(members: &[(&str, &[u8])]) -> Vec<u8> {
    zip_with(CompressionMethod::Deflated, members)
}

pub fn zip_with(method: CompressionMethod, members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in members {
        let method = if *name == "mimetype" { CompressionMethod::Stored } else { method };
        zip.start_file(*name, SimpleFileOptions::default().compression_method(method)).unwrap();
        zip.write_all(content).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

pub fn bsdtar(options: &str, file: &[u8]) -> Vec<u8> {
    run(&format!("bsdtar -cf out {options} file"), &[("file", file)], "out")
}

fn warc(reply: &[u8]) -> Vec<u8> {
    let head = format!(
        "WARC/1.0\r\nWARC-Type: response\r\nWARC-Target-URI: https://example.com/\r\n\
         Content-Type: application/http; msgtype=response\r\nContent-Length: {}\r\n\r\n",
        reply.len()
    );
    [head.as_bytes(), reply, b"\r\n\r\n"].concat()
}

pub fn windows_program() -> Vec<u8> {
    [b"MZ".to_vec(), vec![0; 58], words(&[64]), b"PE".to_vec(), vec![0; 9000]].concat()
}

/// No free program writes RAR, so these store the file without compression.
pub fn rar4(file: &[u8], file_flags: u8) -> Vec<u8> {
    let block = |kind: u8, flags: [u8; 2], fields: &[u8]| {
        let header = [&[kind, flags[0], flags[1], 7 + fields.len() as u8, 0], fields].concat();
        [&crc32(&header).to_le_bytes()[..2], &header].concat()
    };
    let sizes = words(&[file.len(), file.len()]);
    let (crc_and_time, mode) = (words(&[crc32(file), 0]), words(&[0o100_644]));
    let fields = [&*sizes, &[3], &crc_and_time, &[20, 0x30, 4, 0], &mode, b"file"].concat();
    let (main, member) = (block(0x73, [0, 0], &[0; 6]), block(0x74, [file_flags, 0x80], &fields));
    [b"Rar!\x1a\x07\0", &*main, &member, file, &block(0x7b, [0, 0x40], &[])].concat()
}

pub fn rar5(file: &[u8]) -> Vec<u8> {
    rar5_with(file, &[])
}

pub fn rar5_with(file: &[u8], extra: &[u8]) -> Vec<u8> {
    let block = |fields: &[u8]| {
        let header = [&[fields.len() as u8], fields].concat();
        [words(&[crc32(&header)]), header].concat()
    };
    let size = [0, 1, 2, 3].map(|at| (file.len() >> (7 * at)) as u8 & 127 | u8::from(at < 3) << 7);
    let crc = words(&[crc32(file)]);
    let start = if extra.is_empty() { vec![2, 2] } else { vec![2, 3, extra.len() as u8] };
    let member = [&*start, &size, &[4], &size, &[32], &crc, &[0, 0, 4], b"file", extra].concat();
    let member = block(&member);
    [b"Rar!\x1a\x07\x01\0", &*block(&[1, 0, 0]), &member, file, &block(&[5, 4, 0])].concat()
}

pub fn crc32(bytes: &[u8]) -> usize {
    let step = |crc: u32, _| crc >> 1 ^ (0xedb8_8320 * (crc & 1));
    !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), step)) as usize
}

//! Which detected types a file name's extension stands for.

use crate::types::usual_extension;
use crate::with_broader_types;

const TEXT: &str = "text/plain application/xml application/x-empty";
const ISO_MEDIA: &str = "video/mp4 video/quicktime audio/mp4";
/// An Office file of either age is this, once it has a password.
const COMPOUND: &str = "application/x-ole-storage";
const PAGES: &str = "html htm xhtml xht shtml hta svg";

const TABLES: &str = "csv tsv tab";
/// What Windows or macOS runs, installs or merges into its settings on a double click.
const RUNNABLE: &str = "action application appinstaller appref-ms appx appxbundle bat chm cmd com \
    command cpl diagcab exe fileloc gadget hta inetloc inf jar jnlp js jse lnk mobileconfig mpkg msc \
    msi msix msixbundle msp mst pif pkg ps1 ps1xml ps2 psc1 psm1 py pyw pyz reg scf scpt scr sct \
    settingcontent-ms sh shb shs terminal tool url vb vbe vbs website workflow ws wsc wsf wsh xbap xll";
/// Unpacking one of these gives a file with the rest of the name.
const COMPRESSED: &str = "gz bz2 xz zst lz4 lz z";

/// Extensions, and lists of the types that they may hold. `*` ends a prefix, and `ZIP` is any zip.
#[rustfmt::skip]
const TABLE: &[(&str, &[&str])] = &[
    ("jpg jpeg jpe jfif pjpeg mpo", &["image/jpeg"]),
    ("png apng", &["image/png"]),
    ("gif", &["image/gif"]),
    ("webp", &["image/webp"]),
    ("bmp", &["image/bmp"]),
    ("ico cur", &["image/vnd.microsoft.icon"]),
    ("tif tiff dng nef cr2 arw", &["image/tiff"]),
    ("avif", &["image/avif"]),
    ("heic heif", &["image/heic image/avif"]),
    ("jxl", &["image/jxl"]),
    ("jp2 j2k", &["image/jp2"]),
    ("psd", &["image/vnd.adobe.photoshop"]),
    ("svg", &["image/svg+xml application/xml"]),
    ("mp4 m4v m4a mov 3gp", &[ISO_MEDIA]),
    ("mkv mka webm weba", &["video/x-matroska video/webm"]),
    ("avi", &["video/x-msvideo"]),
    ("wmv wma", &["video/x-ms-asf"]),
    ("mpg mpeg", &["video/mpeg video/mp2t"]),
    ("flv", &["video/x-flv"]),
    ("ogg oga ogv opus", &["audio/ogg video/ogg"]),
    ("wav", &["audio/wav"]),
    // These two need have no mark, and may begin with the same tag.
    ("mp3 aac", &["audio/mpeg application/octet-stream"]),
    ("flac", &["audio/flac audio/mpeg"]),
    ("pdf", &["application/pdf"]),
    ("rtf", &["application/rtf"]),
    ("doc dot", &["application/msword application/rtf", COMPOUND]),
    ("xls xlt", &["application/vnd.ms-excel", COMPOUND]),
    ("ppt pps pot", &["application/vnd.ms-powerpoint", COMPOUND]),
    ("msg", &["application/vnd.ms-outlook message/rfc822", COMPOUND]),
    ("docx dotx", &["application/vnd.openxmlformats-officedocument.wordprocessingml.*", COMPOUND]),
    ("xlsx xltx", &["application/vnd.openxmlformats-officedocument.spreadsheetml.*", COMPOUND]),
    ("pptx ppsx potx", &["application/vnd.openxmlformats-officedocument.presentationml.*", COMPOUND]),
    ("docm dotm", &["application/vnd.ms-word.*", COMPOUND]),
    ("xlsm xltm xlam xlsb", &["application/vnd.ms-excel.*", COMPOUND]),
    ("pptm ppsm potm", &["application/vnd.ms-powerpoint.*", COMPOUND]),
    ("odt ott", &["application/vnd.oasis.opendocument.text*"]),
    ("ods ots", &["application/vnd.oasis.opendocument.spreadsheet*"]),
    ("odp otp", &["application/vnd.oasis.opendocument.presentation*"]),
    ("epub zip jar apk", &["ZIP"]),
    ("tar", &["application/x-tar"]),
    ("gz tgz svgz", &["application/gzip"]),
    ("bz2", &["application/x-bzip2"]),
    ("xz", &["application/x-xz"]),
    ("zst", &["application/zstd"]),
    ("7z", &["application/x-7z-compressed"]),
    ("rar", &["application/vnd.rar"]),
    ("exe dll scr", &["application/vnd.microsoft.portable-executable application/x-dosexec"]),
    ("msi", &["application/x-msi", COMPOUND]),
    ("lnk", &["application/x-ms-shortcut"]),
    ("txt log eml", &[TEXT, "message/rfc822"]),
    ("csv tsv json yaml yml css js mjs py sh bat cmd ps1 vbs", &[TEXT]),
    ("html htm xhtml xht shtml hta md php phtml asp aspx jsp", &[TEXT, "text/html"]),
    ("xml", &[TEXT, "text/html image/svg+xml"]),
];

/// In lower case. Windows drops the dots and spaces that end a name.
fn extension(name: &str) -> Option<String> {
    let (_, extension) = name.trim_end_matches(['.', ' ']).rsplit_once('.')?;
    Some(extension.to_ascii_lowercase())
}

fn ends_in(name: &str, extensions: &str) -> bool {
    extension(name).is_some_and(|own| extensions.split(' ').any(|listed| listed == own))
}

/// Whether a web server would send a file of this name as a page.
pub fn is_page_name(name: &str) -> bool {
    ends_in(name, PAGES)
}

/// The patterns of the types that a file with this extension may have.
fn types_with(extension: &str) -> Option<&'static [&'static str]> {
    let row = TABLE.iter().find(|(known, _)| known.split(' ').any(|entry| entry == extension));
    row.map(|(_, types)| *types)
}

/// The name's extension in lower case, if it is that of some type.
pub fn known_extension(name: &str) -> Option<String> {
    extension(name).filter(|end| types_with(end).is_some())
}

/// Whether a spreadsheet would open a file of this name as a table.
pub fn is_table_name(name: &str) -> bool {
    ends_in(name, TABLES)
}

/// Whether a double click on a file of this name, or on what it unpacks to, would run it.
pub fn is_runnable_name(name: &str) -> bool {
    // Windows ends a name at a NUL, and takes what follows a colon for the name of a stream.
    let last_segment = name.rsplit(['/', '\\']).next().unwrap_or(name);
    let packed = name.rsplit_once('.').filter(|_| ends_in(name, COMPRESSED));
    let mut readings = last_segment.split(['\0', ':']).chain(packed.map(|(rest, _)| rest));
    readings.any(|reading| ends_in(reading, RUNNABLE))
}

/// The name, ending as is usual for this type.
pub(crate) fn with_extension_of(name: &str, media_type: &str) -> String {
    let is_extension = |end: &str| end.len() <= 5 && end.chars().all(char::is_alphanumeric);
    let parts = name.rsplit_once('.').filter(|(stem, end)| !stem.is_empty() && is_extension(end));
    let stem = parts.map_or(name, |(stem, _)| stem);
    usual_extension(media_type).map_or(name.to_owned(), |extension| format!("{stem}.{extension}"))
}

/// The name's extension, if it is a known one of another type.
pub fn mismatched_extension(name: &str, media_type: &str) -> Option<String> {
    let extension = extension(name)?;
    let types = types_with(&extension)?;
    let fits = |pattern: &str, media_type: &str| match pattern.strip_suffix('*') {
        Some(prefix) => media_type.starts_with(prefix),
        None if pattern == "ZIP" => {
            media_type.ends_with("+zip")
                || media_type == "application/zip"
                || ["document", "macroEnabled"].iter().any(|word| media_type.contains(word))
        }
        None => pattern == media_type,
    };
    let patterns = || types.iter().flat_map(|list| list.split(' '));
    let is_known =
        with_broader_types(media_type).any(|name| patterns().any(|pattern| fits(pattern, name)));
    (!is_known).then_some(extension)
}

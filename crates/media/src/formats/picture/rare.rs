//! Pictures in the formats of editors, scanners and games.

use std::io::Cursor;

use image::codecs::{pnm::PnmDecoder, qoi::QoiDecoder, tga::TgaDecoder};

use super::{carved, web};
use crate::bytes::Fields;
use crate::formats::video;
use crate::helpers::Helper;
use crate::walk::{Blob, Fault, INPUT_PATH, Outcome, Walker};

pub(in crate::formats) fn read_pnm(walker: &mut Walker, bytes: &[u8]) -> Outcome {
    let decoder = PnmDecoder::new(Cursor::new(bytes)).map_err(Fault::broken("PNM picture"))?;
    web::still(walker, decoder, "PNM picture")
}

pub(in crate::formats) fn read_qoi(walker: &mut Walker, bytes: &[u8]) -> Outcome {
    let decoder = QoiDecoder::new(Cursor::new(bytes)).map_err(Fault::broken("QOI picture"))?;
    web::still(walker, decoder, "QOI picture")
}

pub(in crate::formats) fn read_tga(walker: &mut Walker, content: Blob<'_>) -> Outcome {
    // TGA has no mark. A header that promises more than the file could hold is chance.
    let side = |at: usize| content.bytes.le16(at).unwrap_or(0);
    if side(12) * side(14) > 64 * content.bytes.len() {
        return Ok(());
    }
    let decoder =
        TgaDecoder::new(Cursor::new(content.bytes)).map_err(Fault::broken("TGA picture"))?;
    web::still(walker, decoder, "TGA picture")
}

/// The file's first picture, at its full size.
pub(in crate::formats) fn read_with_ffmpeg(
    walker: &mut Walker,
    content: Blob<'_>,
    demuxer: &str,
) -> Outcome {
    let mut ffmpeg = walker.run_with(Helper::Ffmpeg, content.to_file()?.into(), |command| {
        command.args(["-nostdin", "-threads", "1"]).args(video::input_options(walker, demuxer));
        command.args(["-i", &format!("file:{INPUT_PATH}"), "-frames:v", "1", "-threads", "1"]);
        command.args(["-pix_fmt", "rgba", "-c:v", "pam", "-f", "image2pipe", "pipe:1"])
    })?;
    let picture = walker.collect(&mut ffmpeg)?;
    ffmpeg.finish()?;
    if picture.as_ref().is_empty() {
        return Err(Fault::undecodable("ffmpeg finds no picture in it"));
    }
    read_pnm(walker, picture.as_ref())
}

/// The Macintosh's metafile. As with Windows', only its bitmaps are read.
pub(in crate::formats) fn read_pict(walker: &mut Walker, bytes: &[u8]) -> Outcome {
    carved::read_pictures(walker, bytes, &mut 0)?;
    // ffmpeg fails on a drawing without any.
    walker.guess("bitmap", |walker| read_with_ffmpeg(walker, bytes.into(), "qdraw_pipe"))
}

/// PostScript is a program, and nothing here runs it. Text and lines pass, as in a metafile.
pub(in crate::formats) fn read_postscript(bytes: &[u8]) -> Outcome {
    const SIGNS: [&[u8]; 7] = [
        b"colorimage",
        b"/ImageType",
        b"/DCTDecode",
        b"%ImageData",
        b"%%BeginBinary",
        b" image\n",
        b"\nimage\n",
    ];
    // Drawing programs define procedures for pictures whether or not they use them.
    let pages: &[u8] = bytes.after(memchr::memmem::find(bytes, b"%%EndProlog").unwrap_or(0));
    if SIGNS.iter().any(|sign| pages.holds(sign)) {
        return Err(Fault::unsupported("the pictures in PostScript"));
    }
    Ok(())
}

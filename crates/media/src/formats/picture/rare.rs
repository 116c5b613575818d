//! Pictures in the formats of editors, scanners and games.

use std::io::Cursor;

use image::codecs::{pnm::PnmDecoder, qoi::QoiDecoder, tga::TgaDecoder};

use super::{carved, web};
use crate::bytes::Fields;
use crate::formats::video;
use crate::helpers::Helper;
use crate::sink::{Blob, INPUT_PATH, ReadError, ReadResult, Sink};

pub(crate) fn read_pnm(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    let decoder = PnmDecoder::new(Cursor::new(bytes)).map_err(ReadError::broken("PNM picture"))?;
    web::still(sink, decoder, "PNM picture")
}

pub(crate) fn read_qoi(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    let decoder = QoiDecoder::new(Cursor::new(bytes)).map_err(ReadError::broken("QOI picture"))?;
    web::still(sink, decoder, "QOI picture")
}

pub(crate) fn read_tga(sink: &mut Sink, content: Blob<'_>) -> ReadResult {
    // TGA has no mark. A header that promises more than the file could hold is chance.
    let side = |at: usize| content.bytes.le16(at).unwrap_or(0);
    if side(12) * side(14) > 64 * content.bytes.len() {
        return Ok(());
    }
    let decoder =
        TgaDecoder::new(Cursor::new(content.bytes)).map_err(ReadError::broken("TGA picture"))?;
    web::still(sink, decoder, "TGA picture")
}

/// The file's first picture, at its full size.
pub(crate) fn read_with_ffmpeg(sink: &mut Sink, content: Blob<'_>, demuxer: &str) -> ReadResult {
    let mut ffmpeg = sink.run_with(Helper::Ffmpeg, content.to_file()?.into(), |command| {
        command.args(["-nostdin", "-threads", "1"]).args(video::input_options(sink, demuxer));
        command.args(["-i", &format!("file:{INPUT_PATH}"), "-frames:v", "1", "-threads", "1"]);
        command.args(["-pix_fmt", "rgba", "-c:v", "pam", "-f", "image2pipe", "pipe:1"])
    })?;
    let picture = sink.unpack(&mut ffmpeg)?;
    ffmpeg.finish()?;
    if picture.as_ref().is_empty() {
        return Err(ReadError::undecodable("ffmpeg finds no picture in it"));
    }
    read_pnm(sink, picture.as_ref())
}

/// The Macintosh's metafile. As with Windows', only its bitmaps are read.
pub(crate) fn read_pict(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    carved::read_pictures(sink, bytes, &mut 0)?;
    // ffmpeg fails on a drawing without any.
    sink.decode_named("bitmap", |sink| match read_with_ffmpeg(sink, bytes.into(), "qdraw_pipe") {
        Err(error) if error.is_undecodable() => Ok(()),
        outcome => outcome,
    })
}

/// PostScript is a program, and nothing here runs it. Text and lines pass, as in a metafile.
pub(crate) fn read_postscript(bytes: &[u8]) -> ReadResult {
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
    let pages = bytes.after(memchr::memmem::find(bytes, b"%%EndProlog").unwrap_or(0));
    if SIGNS.iter().any(|sign| pages.holds(sign)) {
        return Err(ReadError::unsupported("the pictures in PostScript"));
    }
    Ok(())
}

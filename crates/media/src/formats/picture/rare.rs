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
    if lacks_merged_layers(content.bytes) {
        return Err(Fault::unsupported(
            "a Photoshop file saved without \"Maximize compatibility\"",
        ));
    }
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

/// Such a file has a white page where its layers' sum should be.
fn lacks_merged_layers(psd: &[u8]) -> bool {
    const VERSION_INFO: &[u8] = b"8BIM\x04\x21\0\0";
    psd.starts_with(b"8BPS")
        && memchr::memmem::find(psd, VERSION_INFO).is_some_and(|at| psd.byte(at + 16) == Some(0))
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
    if SIGNS.iter().any(|sign| bytes.holds(sign)) {
        return Err(Fault::unsupported("the pictures in PostScript"));
    }
    Ok(())
}

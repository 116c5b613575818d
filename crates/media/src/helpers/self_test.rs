//! Trying each helper on a tiny file, since one that is installed may still fail every upload.

use std::ops::ControlFlow;
use std::sync::atomic::AtomicBool;

use cordon_memory::MemoryBudget;

use super::Helper;
use crate::{Caller, Decoders, MissingHelper, Picture, PictureShape, Resize, Source, WalkOptions};

/// Each shows one picture, which is red on the left and blue on the right.
const SAMPLES: [(&str, Helper, &[u8]); 9] = [
    ("H.264 video", Helper::Ffmpeg, include_bytes!("samples/picture.mp4")),
    ("HEIC", Helper::HeifConvert, include_bytes!("samples/picture.heic")),
    ("AVIF", Helper::HeifConvert, include_bytes!("samples/picture.avif")),
    ("cpio", Helper::Bsdtar, include_bytes!("samples/picture.cpio")),
    (".Z", Helper::Bsdcat, include_bytes!("samples/picture.png.Z")),
    ("lzop", Helper::Lzop, include_bytes!("samples/picture.png.lzo")),
    ("WIM", Helper::SevenZip, include_bytes!("samples/picture.wim")),
    ("TIFF with a palette", Helper::Tiff2rgba, include_bytes!("samples/picture.tiff")),
    ("DNG", Helper::DcrawEmu, include_bytes!("samples/picture.dng")),
];

const SHAPE: PictureShape = PictureShape { width: 8, height: 8, resize: Resize::Stretch };

/// How a helper did on one kind of file.
#[derive(Debug)]
pub struct HelperTest {
    pub kind: &'static str,
    pub helper: MissingHelper,
    /// Why the picture did not come out.
    pub failure: Option<String>,
}

impl Decoders {
    /// Reads a built-in file through each helper, in the same way as an upload.
    pub fn test_helpers(&self) -> Vec<HelperTest> {
        let test = |(kind, helper, file): (&'static str, Helper, &[u8])| HelperTest {
            kind,
            helper: helper.description(),
            failure: self.decode_sample(file).err(),
        };
        SAMPLES.map(test).into()
    }

    fn decode_sample(&self, file: &[u8]) -> Result<(), String> {
        let (memory, cancel) = (MemoryBudget::new(0).reservation(), AtomicBool::new(false));
        let caller = Caller { account: 0, memory: &memory, cancel: &cancel };
        let mut is_seen = false;
        let mut look = |picture: Picture| {
            is_seen |= matches!(picture.rgb[..], [128..=255, _, 0..128, .., 0..128, _, 128..=255]);
            ControlFlow::Continue(())
        };
        let options = WalkOptions { pictures: Some(SHAPE.into()), keeps_parts: false };
        let walk = self.walk(Source::Bytes(file), options, caller, &mut look);
        match walk.map_err(|error| error.to_string())?.coverage.gaps.into_iter().next() {
            Some(gap) => Err(gap.message.replace("the file: ", "")),
            None if is_seen => Ok(()),
            None => Err("it gives a wrong picture".into()),
        }
    }
}

//! Decoders to test with, and checks on what they deliver.

use std::io::{Cursor, Read, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};
use std::{fs, thread};

use cordon_domain::{Gap, GapReason, Location};
use cordon_media::{
    Caller, DecodeError, Decoders, Picture, PictureShape, Resize, Source, Walk, WalkLimits,
    WalkOptions, WorkerCommand,
};
use image::imageops::{self, FilterType};
use image::{DynamicImage, ImageFormat, RgbImage};

pub const WORKER: &str = env!("CARGO_BIN_EXE_cordon-media-worker");
pub const SHAPE: PictureShape = PictureShape { width: 224, height: 224, resize: Resize::Stretch };
pub static NEVER: AtomicBool = AtomicBool::new(false);
pub static DECODERS: LazyLock<Decoders> = LazyLock::new(|| decoders(WalkLimits::default()));

/// The picture that the classifier flags, as PNG.
pub static FLAGGED: LazyLock<Vec<u8>> = LazyLock::new(|| sample("explicit.png"));
pub static HARMLESS: LazyLock<Vec<u8>> =
    LazyLock::new(|| crate::forms::ffmpeg(&sample("benign.jpg"), "-s 256x256", "png"));

/// Lossy encoders stay below this mean difference; another picture, or a turned one, is far above.
const SAME_PICTURE: f64 = 12.0;

pub fn sample(name: &str) -> Vec<u8> {
    fs::read(crate_dir().join("../../tests/fixtures/samples").join(name)).unwrap()
}

pub fn fixture(name: &str) -> Vec<u8> {
    fs::read(crate_dir().join("tests/fixtures").join(name)).unwrap()
}

fn crate_dir() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn scratch_dir() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("media-scratch")
}

pub fn decoders(budget: WalkLimits) -> Decoders {
    Decoders::new(WorkerCommand { program: WORKER.into(), args: Vec::new() }, scratch_dir(), budget)
}

/// Decoders that look for helpers in `path` alone.
pub fn decoders_with_path(path: &str, scratch_dir: &Path, budget: WalkLimits) -> Decoders {
    let args = vec![format!("PATH={path}").into(), WORKER.into()];
    Decoders::new(WorkerCommand { program: "env".into(), args }, scratch_dir.into(), budget)
}

pub struct Seen {
    pub pictures: Vec<Picture>,
    pub details: Vec<Picture>,
    pub copies: Vec<Picture>,
    pub gaps: Vec<Gap>,
    pub walk: Walk,
}

/// Walks a file for pictures of the usual shape.
pub fn walk_pictures(
    decoders: &Decoders,
    source: Source,
    caller: Caller,
    on_picture: &mut dyn FnMut(Picture) -> ControlFlow<()>,
) -> Result<Walk, DecodeError> {
    decoders.walk(
        source,
        WalkOptions { pictures: Some(SHAPE.into()), keeps_parts: false },
        caller,
        on_picture,
    )
}

pub fn see(file: &[u8]) -> Seen {
    see_with(&DECODERS, &SHAPE, Source::Bytes(file))
}

pub fn see_within(budget: WalkLimits, file: &[u8]) -> Seen {
    see_with(&decoders(budget), &SHAPE, Source::Bytes(file))
}

pub fn see_with(decoders: &Decoders, shape: &PictureShape, source: Source) -> Seen {
    let (mut pictures, mut details, mut copies) = (Vec::new(), Vec::new(), Vec::new());
    let mut keep = |picture: Picture| {
        match (picture.copy_of, picture.info.is_detail) {
            (Some(_), _) => copies.push(picture),
            (None, true) => details.push(picture),
            (None, false) => pictures.push(picture),
        }
        ControlFlow::Continue(())
    };
    let options = WalkOptions { pictures: Some((*shape).into()), keeps_parts: false };
    let walk = decoders.walk(source, options, caller(&memory(), &NEVER), &mut keep).unwrap();
    Seen { pictures, details, copies, gaps: walk.coverage.gaps.clone(), walk }
}

impl Seen {
    /// Where the picture closest to `png` was found, if it is close enough.
    pub fn find(&self, png: &[u8]) -> Result<&Location, String> {
        let wanted = fitted(&decode(png));
        let differences = self
            .pictures
            .iter()
            .chain(&self.details)
            .map(|it| (difference(&it.rgb, &wanted), &it.info.location));
        match differences.min_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((difference, place)) if difference < SAME_PICTURE => Ok(place),
            nearest => Err(format!("the nearest picture is {nearest:?}; {:?}", self.gaps)),
        }
    }

    /// Asserts that the file was read in full and shows `png`.
    #[track_caller]
    pub fn shows(&self, png: &[u8]) -> &Location {
        assert_eq!(self.gaps, []);
        self.find(png).unwrap()
    }

    #[track_caller]
    pub fn is_empty_and_complete(&self) {
        assert_eq!((self.pictures.len(), &self.gaps), (0, &Vec::new()));
    }
}

#[track_caller]
pub fn assert_gap(gaps: &[Gap], reason: GapReason, words: &str) {
    let is_it = |gap: &Gap| gap.reason == reason && gap.message.contains(words);
    assert!(gaps.iter().any(is_it), "no {reason:?} gap with {words:?} in {gaps:?}");
}

/// A walk that keeps the parts, and decodes no pictures.
pub fn walk_parts(decoders: &Decoders, file: &[u8]) -> Walk {
    let options = WalkOptions { pictures: None, keeps_parts: true };
    decoders
        .walk(Source::Bytes(file), options, caller(&memory(), &NEVER), &mut |_| panic!("a picture"))
        .unwrap()
}

pub fn bytes_of(mut part: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    part.read_to_end(&mut bytes).unwrap();
    bytes
}

type NamedPart = (Option<String>, Vec<u8>);

/// The path and content of each part inside the file, and the gaps.
pub fn parts(file: &[u8]) -> (Vec<NamedPart>, Vec<Gap>) {
    let walk = walk_parts(&DECODERS, file);
    let part = |index: usize| (walk.parts[index].facts.member.clone(), bytes_of(walk.read(index)));
    ((1..walk.parts.len()).map(part).collect(), walk.coverage.gaps.clone())
}

/// The text that the ClamAV tests' signature matches. The fixtures' attachments hold it too.
pub const MARKER: &str = "cordon-test-marker-0123456789";

/// Repetitive, so that no compressor leaves the marker readable.
pub fn marked() -> Vec<u8> {
    ["a".repeat(3000), MARKER.repeat(3), "b".repeat(3000)].concat().into()
}

pub fn decode(png: &[u8]) -> RgbImage {
    image::load_from_memory(png).unwrap().into_rgb8()
}

pub fn encode(picture: impl Into<DynamicImage>) -> Vec<u8> {
    let mut png = Cursor::new(Vec::new());
    picture.into().write_to(&mut png, ImageFormat::Png).unwrap();
    png.into_inner()
}

/// By another implementation than the one under test.
pub fn fitted(picture: &RgbImage) -> RgbImage {
    imageops::resize(picture, SHAPE.width, SHAPE.height, FilterType::Triangle)
}

pub fn difference(a: &[u8], b: &[u8]) -> f64 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| u64::from(a.abs_diff(*b))).sum::<u64>() as f64 / a.len() as f64
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn compound(streams: &[(&str, &[u8])]) -> Vec<u8> {
    let mut file = cfb::CompoundFile::create(Cursor::new(Vec::new())).unwrap();
    for (name, content) in streams {
        file.create_stream(name).unwrap().write_all(content).unwrap();
    }
    file.flush().unwrap();
    file.into_inner().into_inner()
}

pub fn position(bytes: &[u8], needle: &[u8]) -> usize {
    memchr::memmem::find(bytes, needle).unwrap()
}

/// A copy with `new` written `offset` bytes after each `mark`.
pub fn patched(bytes: &[u8], mark: &[u8], offset: usize, new: &[u8]) -> Vec<u8> {
    let mut copy = bytes.to_vec();
    for at in memchr::memmem::find_iter(bytes, mark) {
        copy[at + offset..][..new.len()].copy_from_slice(new);
    }
    assert_ne!(copy, bytes);
    copy
}

#[track_caller]
pub fn wait_until<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

pub fn memory() -> cordon_memory::Reservation {
    cordon_memory::MemoryBudget::new(1 << 40).reservation()
}

pub fn caller<'a>(
    memory: &'a cordon_memory::Reservation,
    cancel: &'a AtomicBool,
) -> cordon_media::Caller<'a> {
    cordon_media::Caller { account: 1, memory, cancel }
}

/// Written by another process: a descriptor of this one could leak into a concurrent test's child,
/// and make the script busy.
pub fn install_script(path: &Path, script: &str) {
    let write = ["-c", "printf %s \"$0\" > \"$1\" && chmod 755 \"$1\"", script];
    assert!(std::process::Command::new("sh").args(write).arg(path).status().unwrap().success());
}

/// For stand-in helpers that use the test's own files.
pub fn unconfined() -> WalkLimits {
    WalkLimits { sandbox: cordon_media::Sandbox::Off, ..WalkLimits::default() }
}

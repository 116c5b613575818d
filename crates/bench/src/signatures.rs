//! A seeded set of signatures with the official set's size and mix of kinds. It matches nothing.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use fastrand::Rng;

/// Makes a signature, given its number.
type Line = fn(&mut Rng, u32) -> String;

const DATABASES: [(&str, u32, Line); 4] = [
    ("sections.mdb", 2_200_000, section_hash),
    ("files.hsb", 1_000_000, file_hash),
    ("bodies.ndb", 100_000, body),
    ("logic.ldb", 280_000, logical),
];

pub fn write(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut random = Rng::with_seed(1);
    for (name, count, line) in DATABASES {
        let mut file = BufWriter::new(File::create(folder.join(name))?);
        (0..count).try_for_each(|number| writeln!(file, "{}", line(&mut random, number)))?;
        file.flush()?;
    }
    Ok(())
}

fn pattern(random: &mut Rng, bytes: usize) -> String {
    hex::encode(Vec::from_iter((0..bytes).map(|_| random.u8(..))))
}

fn section_hash(random: &mut Rng, number: u32) -> String {
    format!("{}:{}:Bench.Section.N{number}", 512 * random.u32(8..2000), pattern(random, 16))
}

fn file_hash(random: &mut Rng, number: u32) -> String {
    format!("{}:{}:Bench.Whole.N{number}", pattern(random, 16), random.u32(1000..5_000_000))
}

fn body(random: &mut Rng, number: u32) -> String {
    // Any file, HTML, mail and text, and programs for the rest.
    let target: u8 = [0, 3, 4, 7].get(random.usize(..10)).copied().unwrap_or(1);
    let wildcard = ["", "??", "{-20}", "*"][random.usize(..4)];
    format!(
        "Bench.Body{number}:{target}:*:{}{wildcard}{}",
        pattern(random, 24),
        pattern(random, 24)
    )
}

/// Few apply to every file, since clamd sets up state for each of those at every scan.
fn logical(random: &mut Rng, number: u32) -> String {
    let target = u8::from(!number.is_multiple_of(140));
    let parts: [String; 5] = std::array::from_fn(|_| {
        let bytes = random.usize(12..40);
        pattern(random, bytes)
    });
    format!("Bench.Logic{number};Engine:51-255,Target:{target};0&1&2&3&4;{}", parts.join(";"))
}

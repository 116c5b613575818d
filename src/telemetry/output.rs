//! Writing log lines. A system call for each would be a tenth of what a small request costs, so
//! a flood of routine lines is written in batches.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

/// The longest that a line is held, and so the most that `kill -9` can lose.
const WINDOW: Duration = Duration::from_millis(100);
/// This many lines in each window go out at once, which on a quiet server is all of them.
const PROMPT_LINES: u32 = 20;
const MAX_HELD_BYTES: usize = 32 << 10;

static BACKLOG: Mutex<Backlog> = Mutex::new(Backlog { held: Vec::new(), window: None });
static LINE_HELD: Condvar = Condvar::new();

struct Backlog {
    held: Vec<u8>,
    /// Its start, and its lines so far.
    window: Option<(Instant, u32)>,
}

impl Backlog {
    fn is_flooded_after_another_line(&mut self) -> bool {
        let current = self.window.filter(|(start, _)| start.elapsed() < WINDOW);
        let (start, lines) = current.unwrap_or_else(|| (Instant::now(), 0));
        self.window = Some((start, lines.saturating_add(1)));
        lines >= PROMPT_LINES
    }

    fn write_out(&mut self) -> io::Result<()> {
        let written: io::Result<()> = io::stderr().write_all(&self.held);
        self.held.clear();
        written
    }
}

pub(super) struct Output;

impl Output {
    pub(super) fn start() -> io::Result<Self> {
        let write_held_lines = || {
            loop {
                LINE_HELD.wait_while(&mut BACKLOG.lock(), |backlog| backlog.held.is_empty());
                std::thread::sleep(WINDOW);
                flush();
            }
        };
        std::thread::Builder::new().name("log".to_owned()).spawn(write_held_lines).map(|_| Self)
    }
}

pub(super) fn flush() {
    let _ = BACKLOG.lock().write_out();
}

/// Takes one whole line in one write.
pub(super) struct Line {
    is_routine: bool,
}

impl MakeWriter<'_> for Output {
    type Writer = Line;

    fn make_writer(&self) -> Line {
        Line { is_routine: false }
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Line {
        Line { is_routine: *event.level() == Level::INFO }
    }
}

impl Write for Line {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut backlog = BACKLOG.lock();
        let is_first: bool = backlog.held.is_empty();
        backlog.held.extend_from_slice(line);
        let may_wait: bool = self.is_routine && backlog.is_flooded_after_another_line();
        if !may_wait || backlog.held.len() > MAX_HELD_BYTES {
            backlog.write_out()?;
        } else if is_first {
            LINE_HELD.notify_one();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        BACKLOG.lock().write_out()
    }
}

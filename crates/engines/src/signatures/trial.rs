//! Loading signatures and rules apart from the running engines, to see whether they load and what they match.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use cordon_domain::{CheckOptions, Gap, Threat};
use cordon_media::{Caller, Source, WalkOptions};

use super::{Kind, Problems, SignatureFile, has_extension, list};
use crate::virus::TrialClamd;
use crate::yara::{self, RuleSet};
use crate::{CheckRunner, EngineContext, EngineError, VirusSettings};

/// Its clamd ends with the thread that loaded it. Every method blocks.
pub struct Trial {
    /// Why each file does not load, by its name.
    pub problems: Problems,
    /// How many files load, and have something in them.
    pub loaded_files: usize,
    clamd: Option<TrialClamd>,
    rules: Option<RuleSet>,
    context: EngineContext,
}

impl Trial {
    /// `path` is a file or a folder. The official databases are tried only if `with_official` is set.
    pub fn load(
        path: &Path,
        with_official: bool,
        settings: &VirusSettings,
        context: &EngineContext,
    ) -> io::Result<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let mut files = if path.is_file() {
            Vec::from_iter(SignatureFile::at(path.into(), name))
        } else {
            list(path)?
        };
        files.retain(|file| (with_official || !file.is_official()) && !says_nothing(file));
        let (for_yara, for_clamd): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|file| file.kind == Kind::Yara);
        let (mut problems, mut texts) = (Problems::new(), yara::Texts::new());
        yara::take_sound_files(&for_yara, &mut texts, &mut problems);
        let rules = RuleSet::compile(&texts, &context.decoders, &mut problems)?;
        let (clamd, clamds_files) = TrialClamd::start(for_clamd, settings, context, &mut problems)?;
        let loaded_files = clamds_files + rules.as_ref().map_or(0, |rules| rules.files);
        Ok(Self { problems, loaded_files, clamd, rules, context: context.clone() })
    }

    pub fn rule_count(&self) -> usize {
        self.rules.as_ref().map_or(0, |rules| rules.count)
    }

    /// ClamAV's first match, every rule's matches, and what could not be read.
    pub fn scan(&self, file: &Path) -> Result<(Vec<Threat>, Vec<Gap>), EngineError> {
        let (memory, cancel) = (self.context.memory.reservation(), AtomicBool::new(false));
        let caller = Caller { account: 0, memory: &memory, cancel: &cancel };
        let (mut threats, mut gaps) = (Vec::new(), Vec::new());
        if let Some(clamd) = &self.clamd {
            let result = CheckRunner::new(Arc::clone(&clamd.engine), &self.context).run(
                Source::File(file),
                &CheckOptions::default(),
                caller,
            )?;
            threats.extend(result.threat().cloned());
            gaps = result.gaps;
        }
        if let Some(rules) = &self.rules {
            let options = WalkOptions { pictures: None, keeps_parts: true };
            let walk =
                self.context.decoders.walk(Source::File(file), options, caller, &mut |_| {
                    std::ops::ControlFlow::Continue(())
                })?;
            let matches = rules.matchers.run(&walk, walk.parts.len(), true, caller)?;
            threats.extend(
                matches.found.into_iter().map(|(index, rule)| yara::threat(&walk, index, rule)),
            );
            gaps.extend(
                walk.coverage.gaps.into_iter().filter(|_| self.clamd.is_none()).chain(matches.gap),
            );
        }
        Ok((threats, gaps))
    }
}

/// clamd loads a file of comments, and takes any text for a list of names to ignore. A server's
/// error page can be either.
fn says_nothing(file: &SignatureFile) -> bool {
    let Ok(content) = File::open(&file.path).map(BufReader::new) else { return false };
    let mut lines = content.split(b'\n').map_while(Result::ok);
    let first = lines.find(|line| !matches!(line.trim_ascii(), [] | [b'#', ..]));
    let is_prose = |line: Vec<u8>| line.trim_ascii().iter().any(|byte| b" <{".contains(byte));
    first.is_none_or(|line| has_extension(&file.path, "ign2") && is_prose(line))
}

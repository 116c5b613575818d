//! Confined processes that match YARA rules against a walk's parts.

use std::fs::File;
use std::io::{self, BufWriter};
use std::ops::ControlFlow;

use cordon_domain::{Gap, YaraRule};
use rustix::fs::{MemfdFlags, memfd_create};

use super::{Caller, DecodeError, Decoders, Walk};
use crate::protocol::{Job, JobFiles, Matching};

/// The texts of YARA rules, in a form that a matcher can be given.
pub struct RuleFiles {
    file: File,
    id: u64,
}

impl RuleFiles {
    /// Rules with the same `id` must be the same.
    pub fn new(texts: &crate::yara::Texts, id: u64) -> io::Result<Self> {
        let mut writer = BufWriter::new(File::from(memfd_create("rules", MemfdFlags::CLOEXEC)?));
        rmp_serde::encode::write(&mut writer, texts).map_err(io::Error::other)?;
        Ok(Self { file: writer.into_inner()?, id })
    }
}

pub struct RuleMatches {
    /// Each with the index of its part, in the order of the walk.
    pub found: Vec<(usize, YaraRule)>,
    /// Why some parts were not matched.
    pub gap: Option<Gap>,
}

/// Loading the rules takes long, so these processes serve every account, as clamd does.
pub struct Matchers(Decoders);

impl Matchers {
    pub fn new(like: &Decoders) -> Self {
        let decoders =
            Decoders::new(like.command.clone(), like.scratch_dir.clone(), like.limits.clone());
        Self(Decoders { max_idle_bytes: like.limits.max_decoder_memory_bytes / 4, ..decoders })
    }

    /// Matches the first `parts` parts, whose bytes the walk must have kept.
    pub fn run(
        &self,
        rules: &RuleFiles,
        walk: &Walk,
        parts: usize,
        finds_all: bool,
        caller: Caller<'_>,
    ) -> Result<RuleMatches, DecodeError> {
        let share = |file: &File| {
            file.try_clone().map_err(|error| DecodeError::WorkerUnavailable(error.to_string()))
        };
        let JobFiles { upload, unpacked, .. } = &walk.files;
        let files = JobFiles {
            upload: share(upload)?,
            unpacked: Some(share(unpacked.as_ref().unwrap_or(upload))?),
            rules: Some(share(&rules.file)?),
        };
        let mut work = Walk::of(walk.parts[..parts].to_vec(), files);
        let job = Job {
            matching: Some(Matching { rules_id: rules.id, parts, finds_all }),
            ..Job::default()
        };
        self.0.run(&mut work, job, Caller { account: 0, ..caller }, &mut |_| {
            ControlFlow::Continue(())
        })?;
        Ok(RuleMatches { found: work.matches, gap: work.contents.unchecked })
    }
}

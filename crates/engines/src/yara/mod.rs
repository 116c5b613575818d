//! The YARA engine: it follows the rules in `database_dir`, and matches them in the sandbox.

mod rules;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cordon_domain::{
    CheckOptions, CoverageTable, Evidence, Fingerprint, Location, Reading, Threat, YaraRule,
};
use cordon_media::{Caller, Walk};
use parking_lot::RwLock;

pub(crate) use self::rules::{RuleSet, Texts, take_sound_files};
use crate::background::{self, Signal};
use crate::signatures::{self, Kind, LastGood, Problems, SignatureFile};
use crate::{
    Availability, CacheRule, Check, Engine, EngineContext, EngineError, EngineStatus, Facts,
    StartError,
};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub struct YaraEngine {
    /// `None` until the folder has first been read.
    loaded: RwLock<Option<Arc<Loaded>>>,
    context: EngineContext,
    signal: Signal,
}

#[derive(Default)]
struct Loaded {
    rules: Option<Arc<RuleSet>>,
    problems: Problems,
}

impl Loaded {
    fn version(&self) -> Option<String> {
        self.rules.as_ref().map(|rules| format!("{} YARA rules", rules.count))
    }

    fn fingerprint(&self) -> Fingerprint {
        self.rules.as_ref().map_or(Fingerprint(0), |rules| rules.fingerprint)
    }
}

impl YaraEngine {
    /// Returns at once. It is `Starting` until the rules are compiled.
    pub fn start(folder: PathBuf, context: &EngineContext) -> Result<Arc<Self>, StartError> {
        let engine = Arc::new(Self {
            loaded: RwLock::default(),
            context: context.clone(),
            signal: Signal::default(),
        });
        let (follower, last_good) = (engine.clone(), LastGood::new(&context.data_dir, Kind::Yara));
        background::spawn("yara-rules", move || follower.follow(&folder, &last_good))?;
        Ok(engine)
    }

    /// Files that are being copied in get one poll to stop changing. The old rules serve meanwhile.
    fn follow(&self, folder: &std::path::Path, last_good: &LastGood) {
        let (mut texts, mut tried, mut last_seen) = (Texts::new(), None, None);
        loop {
            let listed = signatures::list(folder).map_err(|error| error.to_string());
            let seen = Some(listed.map(|files| {
                Vec::from_iter(files.into_iter().filter(|file| file.kind == Kind::Yara))
            }));
            if let Some(files) =
                seen.as_ref().filter(|_| seen != tried && (tried.is_none() || seen == last_seen))
            {
                let old = self.loaded.read().clone().unwrap_or_default();
                let loaded = files
                    .clone()
                    .and_then(|files| load(&files, &mut texts, last_good, &self.context))
                    .unwrap_or_else(|cause| Loaded {
                        rules: old.rules.clone(),
                        problems: [("The folder of YARA rules".to_owned(), cause)].into(),
                    });
                for (name, cause) in loaded
                    .problems
                    .iter()
                    .filter(|(name, cause)| old.problems.get(*name) != Some(cause))
                {
                    tracing::error!(
                        "{} does not load: {}",
                        name.escape_debug(),
                        cause.escape_debug()
                    );
                }
                if loaded.fingerprint() != old.fingerprint() {
                    tracing::info!(
                        rules = loaded.rules.as_ref().map_or(0, |rules| rules.count),
                        "the YARA rules have changed"
                    );
                }
                (*self.loaded.write(), tried) = (Some(Arc::new(loaded)), seen.clone());
            }
            last_seen = seen;
            if !self.signal.pause(POLL_INTERVAL) {
                return;
            }
        }
    }
}

fn load(
    files: &[SignatureFile],
    texts: &mut Texts,
    last_good: &LastGood,
    context: &EngineContext,
) -> Result<Loaded, String> {
    for file in files {
        if !texts.contains_key(&file.name)
            && let Some(Ok(text)) = last_good.get(&file.name).as_ref().map(rules::read)
        {
            texts.insert(file.name.clone(), text);
        }
    }
    let mut problems = Problems::new();
    for name in take_sound_files(files, texts, &mut problems) {
        last_good.save(&name, texts[&name].as_bytes());
    }
    last_good.retain(files);
    let mut rules = RuleSet::compile(texts, &context.decoders, &mut problems)
        .map_err(|error| error.to_string())?;
    rules.iter_mut().for_each(|rules| rules.matchers.warm_up(&context.memory));
    Ok(Loaded { rules: rules.map(Arc::new), problems })
}

impl Engine for YaraEngine {
    fn availability(&self) -> Availability {
        if self.loaded.read().is_some() { Availability::Ready } else { Availability::Starting }
    }

    fn status(&self) -> EngineStatus {
        let loaded = self.loaded.read().clone();
        EngineStatus {
            availability: self.availability(),
            reason: loaded
                .as_ref()
                .map_or(Some("the YARA rules are being compiled".into()), |loaded| {
                    signatures::describe(&loaded.problems)
                }),
            version: loaded.as_ref().and_then(|loaded| loaded.version()),
            signatures_built_at: None,
            warning: None,
            signature_folder: None,
            rejected_files: loaded.map_or(0, |loaded| loaded.problems.len()),
        }
    }

    fn cache_rule(&self) -> Option<CacheRule> {
        Some(CacheRule { fingerprint: self.loaded.read().as_ref()?.fingerprint(), max_age: None })
    }

    fn start_check<'a>(
        &'a self,
        options: &CheckOptions,
        caller: Caller<'a>,
    ) -> Result<Box<dyn Check + 'a>, EngineError> {
        let loaded = self
            .loaded
            .read()
            .clone()
            .ok_or(EngineError::Unavailable("the YARA rules are being compiled".into()))?;
        Ok(Box::new(YaraCheck { loaded, caller, allows_unreadable: options.allows_unreadable }))
    }

    fn shut_down(&self) {
        self.signal.stop();
    }
}

struct YaraCheck<'a> {
    loaded: Arc<Loaded>,
    caller: Caller<'a>,
    allows_unreadable: bool,
}

/// It follows ClamAV's check, which has marked the parts, and takes that back if it cannot finish.
impl Check for YaraCheck<'_> {
    fn finish(
        self: Box<Self>,
        walk: &Walk,
        coverage: &mut CoverageTable,
    ) -> Result<Facts, EngineError> {
        let mut found = None;
        if let Some(rules) = &self.loaded.rules {
            // A bomb that cannot be clean is not worth gigabytes of matching.
            let is_lost_cause = walk.parts[0].exceeds_limit && !self.allows_unreadable;
            let parts = if is_lost_cause { 1 } else { walk.parts.len() };
            let mut matches = rules.matchers.run(walk, parts, false, self.caller)?;
            (parts..walk.parts.len()).for_each(|index| coverage.mark(index, Reading::NotChecked));
            match (matches.found.pop(), matches.gap) {
                (Some((index, rule)), _) => {
                    coverage.note_finding(index);
                    found = Some(threat(walk, index, rule));
                }
                (None, Some(gap)) => {
                    (0..parts).for_each(|index| coverage.mark(index, Reading::NotChecked));
                    coverage.add_gap(0, gap);
                }
                (None, None) => {}
            }
        }
        let (version, fingerprint) =
            (self.loaded.version().unwrap_or_default(), Some(self.loaded.fingerprint()));
        Ok(Facts { evidence: Evidence::Virus(found), version, fingerprint, hashes: Vec::new() })
    }
}

pub(crate) fn threat(walk: &Walk, index: usize, rule: YaraRule) -> Threat {
    let location =
        Location { member: walk.parts[index].facts.member.clone(), ..Location::default() };
    Threat { signature: rule.name.clone(), location, rule: Some(rule.into()) }
}

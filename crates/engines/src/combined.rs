//! Two engines that look for viruses, as one. Their checks share a walk, a pool and a result.

use std::sync::Arc;

use cordon_domain::{CheckOptions, CoverageTable, Evidence, Fingerprint};
use cordon_media::{Caller, Walk};

use crate::{Availability, CacheRule, Check, Engine, EngineError, EngineStatus, Facts};

/// The second gets only the files in which the first finds nothing.
pub struct Combined(pub Arc<dyn Engine>, pub Arc<dyn Engine>);

impl Engine for Combined {
    fn availability(&self) -> Availability {
        match self.0.availability() {
            Availability::Ready => self.1.availability(),
            other => other,
        }
    }

    fn status(&self) -> EngineStatus {
        let (first, second) = (self.0.status(), self.1.status());
        let join = |texts: [Option<String>; 2], glue: &str| {
            texts.into_iter().flatten().reduce(|one, other| one + glue + &other)
        };
        EngineStatus {
            availability: self.availability(),
            reason: join([first.reason, second.reason], ". "),
            version: join([first.version, second.version], ", "),
            rejected_files: first.rejected_files + second.rejected_files,
            ..first
        }
    }

    fn cache_rule(&self) -> Option<CacheRule> {
        let (first, second) = (self.0.cache_rule()?, self.1.cache_rule()?);
        Some(CacheRule { fingerprint: both(first.fingerprint, second.fingerprint), ..first })
    }

    fn start_check<'a>(
        &'a self,
        options: &CheckOptions,
        caller: Caller<'a>,
    ) -> Result<Box<dyn Check + 'a>, EngineError> {
        let second_rule = self.1.cache_rule();
        Ok(Box::new(BothChecks(
            self.0.start_check(options, caller)?,
            self.1.start_check(options, caller)?,
            second_rule,
        )))
    }

    fn shut_down(&self) {
        self.0.shut_down();
        self.1.shut_down();
    }
}

fn both(first: Fingerprint, second: Fingerprint) -> Fingerprint {
    Fingerprint(first.0 ^ second.0)
}

struct BothChecks<'a>(Box<dyn Check + 'a>, Box<dyn Check + 'a>, Option<CacheRule>);

impl Check for BothChecks<'_> {
    fn finish(
        self: Box<Self>,
        walk: &Walk,
        coverage: &mut CoverageTable,
    ) -> Result<Facts, EngineError> {
        let mut facts = self.0.finish(walk, coverage)?;
        let mut second_fingerprint = self.2.map(|rule| rule.fingerprint);
        if facts.evidence == Evidence::Virus(None) {
            let second = self.1.finish(walk, coverage)?;
            (facts.evidence, second_fingerprint) = (second.evidence, second.fingerprint);
            facts
                .version
                .extend((!second.version.is_empty()).then(|| format!(", {}", second.version)));
        }
        facts.fingerprint =
            facts.fingerprint.zip(second_fingerprint).map(|(first, second)| both(first, second));
        Ok(facts)
    }
}

//! Choosing the files of YARA rules that are in use.

use std::collections::HashSet;
use std::sync::Arc;
use std::{fs, io};

use cordon_domain::Fingerprint;
pub(crate) use cordon_media::yara::Texts;
use cordon_media::yara::{compile, try_file};
use cordon_media::{Decoders, Matchers};

use crate::fingerprint::fingerprint;
use crate::signatures::{Problems, SignatureFile};

pub(crate) struct RuleSet {
    pub matchers: Matchers,
    pub fingerprint: Fingerprint,
    pub count: usize,
    /// How many files have a rule.
    pub files: usize,
}

impl RuleSet {
    /// `None` if there is no rule.
    pub fn compile(
        texts: &Texts,
        decoders: &Decoders,
        problems: &mut Problems,
    ) -> io::Result<Option<Self>> {
        // A file that it includes may have changed since its own trial.
        let scanner =
            compile(texts, |name, cause| _ = problems.entry(name.into()).or_insert(cause));
        let namespaces = HashSet::<&str>::from_iter(scanner.rules().map(|rule| rule.namespace));
        let fingerprint = fingerprint(&Vec::from_iter(
            texts.iter().flat_map(|(name, text)| [name.as_str(), text]),
        ));
        let (count, files) = (scanner.rules().count(), namespaces.len());
        (count > 0)
            .then(|| {
                Ok(Self { matchers: Matchers::new(decoders, texts)?, fingerprint, count, files })
            })
            .transpose()
    }
}

pub(crate) fn read(file: &SignatureFile) -> io::Result<Arc<str>> {
    Ok(String::from_utf8_lossy(&fs::read(&file.path)?).trim_start_matches('\u{feff}').into())
}

/// Brings `good` up to date with each file that compiles by itself, and gives the names of those
/// that changed. For any other file, it keeps the text that it has.
pub(crate) fn take_sound_files(
    files: &[SignatureFile],
    good: &mut Texts,
    problems: &mut Problems,
) -> Vec<String> {
    good.retain(|name, _| files.iter().any(|file| file.name == *name));
    let mut current = Texts::new();
    for file in files {
        match read(file) {
            Ok(text) => _ = current.insert(file.name.clone(), text),
            Err(error) => _ = problems.insert(file.name.clone(), error.to_string()),
        }
    }
    let mut changed = Vec::from_iter(
        current.keys().filter(|name| good.get(*name) != current.get(*name)).cloned(),
    );
    changed.retain(|name| match try_file(&current, name) {
        Ok(()) => {
            good.insert(name.clone(), current[name].clone());
            true
        }
        Err(cause) => {
            problems.insert(name.clone(), cause);
            false
        }
    });
    changed
}

//! Compiling files of YARA rules. Each file is a namespace of its own.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use boreal::Compiler;
use cordon_domain::Fingerprint;
use cordon_media::CompiledRules;

use crate::fingerprint::fingerprint;
use crate::signatures::{Problems, SignatureFile};

/// The external variables that public rules expect.
const VARIABLES: [&str; 5] = ["filename", "filepath", "extension", "filetype", "owner"];

/// Each file's text, by its name.
pub(crate) type Texts = BTreeMap<String, Arc<str>>;

pub(crate) struct RuleSet {
    pub compiled: CompiledRules,
    pub fingerprint: Fingerprint,
    pub count: usize,
    /// How many files have a rule.
    pub files: usize,
}

impl RuleSet {
    /// `None` if there is no rule.
    pub fn compile(texts: &Texts, problems: &mut Problems) -> io::Result<Option<Self>> {
        let mut compiler = compiler(texts.clone());
        for (name, text) in texts {
            // A file that it includes may have changed since its own trial.
            if let Err(cause) = add(&mut compiler, name, text) {
                problems.entry(name.clone()).or_insert(cause);
            }
        }
        let scanner = compiler.finalize();
        let namespaces = std::collections::HashSet::<&str>::from_iter(
            scanner.rules().map(|rule| rule.namespace),
        );
        let fingerprint = fingerprint(&Vec::from_iter(
            texts.iter().flat_map(|(name, text)| [name.as_str(), text]),
        ));
        let (count, files) = (scanner.rules().count(), namespaces.len());
        (count > 0)
            .then(|| {
                Ok(Self {
                    compiled: CompiledRules::new(&scanner, fingerprint.0)?,
                    fingerprint,
                    count,
                    files,
                })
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
    changed.retain(|name| match add(&mut compiler(current.clone()), name, &current[name]) {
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

/// `include` reaches only the other files of rules, so that a feed cannot read the server's files.
fn compiler(texts: Texts) -> Compiler {
    let mut compiler = Compiler::new();
    for name in VARIABLES {
        compiler.define_symbol(name, "");
    }
    compiler.set_include_callback(move |wanted, _, namespace| {
        let mut path = PathBuf::new();
        for part in Path::new(namespace).with_file_name(wanted).components() {
            match part {
                Component::ParentDir => _ = path.pop(),
                Component::CurDir => {}
                part => path.push(part),
            }
        }
        let text = texts.get(&*path.to_string_lossy()).map(|text| text.to_string());
        text.ok_or(io::Error::other(
            "there is no such .yar or .yara file in the folder of signatures",
        ))
    });
    compiler
}

/// The error gives the line.
fn add(compiler: &mut Compiler, name: &str, text: &str) -> Result<(), String> {
    compiler.add_rules_str_in_namespace(text, name).map(drop).map_err(|error| {
        let message = error.to_string().replace(": error", "");
        message.strip_prefix("mem:").map_or(message.clone(), |place| {
            format!("line {}", place.replacen(':', ", column ", 1))
        })
    })
}

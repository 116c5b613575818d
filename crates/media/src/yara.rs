//! Compiling files of YARA rules. Each file is a namespace of its own.
//!
//! The server compiles them to find faults, and each matcher compiles them again. boreal 1.4 cannot
//! read back a compiled set of more than 1,024 rules.

use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use boreal::{Compiler, Scanner};

/// The external variables that public rules expect.
const VARIABLES: [&str; 5] = ["filename", "filepath", "extension", "filetype", "owner"];

/// Each file's text, by its name.
pub type Texts = BTreeMap<String, Arc<str>>;

/// Tells `on_fault` of each file that does not compile, and why.
pub fn compile(texts: &Texts, mut on_fault: impl FnMut(&str, String)) -> Scanner {
    let mut compiler = compiler(texts.clone());
    for (name, text) in texts {
        add(&mut compiler, name, text).unwrap_or_else(|cause| on_fault(name, cause));
    }
    compiler.finalize()
}

/// Compiles one of the files by itself.
pub fn try_file(texts: &Texts, name: &str) -> Result<(), String> {
    add(&mut compiler(texts.clone()), name, &texts[name])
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

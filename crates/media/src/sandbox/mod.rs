//! The confinement of a decoder process, which its helpers inherit.
//!
//! Landlock decides which files they may open. seccomp takes away everything else that reaches
//! outside the process, so any version of Landlock will do.

mod files;
mod system_calls;

use std::fs::File;
use std::io;

use rustix::thread::{self, CapabilitySet, CapabilitySets};
use serde::{Deserialize, Serialize};

pub use self::files::readable_paths;

/// How much confinement the operator asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sandbox {
    /// As much as the kernel offers.
    Auto,
    /// All of it, or no file is decoded.
    Required,
    Off,
}

/// What is in force in a decoder process.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Confinement {
    pub has_landlock: bool,
    pub has_seccomp: bool,
    pub has_no_capabilities: bool,
}

impl Confinement {
    /// What is missing, and what a decoder can do without it. `None` if nothing is.
    pub fn lacks(self) -> Option<String> {
        let parts = [
            (self.has_landlock, "without Landlock, decoders can open any file that the server can"),
            (
                self.has_seccomp,
                "without seccomp, decoders can reach the network and other processes",
            ),
            (self.has_no_capabilities, "decoders keep the server's capabilities"),
        ];
        let lacking: Vec<&str> = parts.iter().filter(|(has, _)| !has).map(|part| part.1).collect();
        (!lacking.is_empty()).then(|| lacking.join("; "))
    }
}

/// Confines this thread, and all that it starts, to the working folder and `reopenable`.
pub(crate) fn confine(sandbox: Sandbox, reopenable: Option<&File>) -> Confinement {
    if sandbox == Sandbox::Off {
        return Confinement::default();
    }
    let has_landlock = files::restrict(reopenable).unwrap_or(false);
    let has_no_capabilities = drop_capabilities().is_ok();
    Confinement { has_landlock, has_no_capabilities, has_seccomp: system_calls::restrict().is_ok() }
}

/// Without new privileges, not even root gets them back by running a program.
fn drop_capabilities() -> io::Result<()> {
    thread::set_no_new_privs(true)?;
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    Ok(thread::set_capabilities(None, sets)?)
}

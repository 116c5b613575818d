//! Where a scan's file comes from and goes to, when Cordon moves it itself.

use std::fmt;

use serde::Serialize;

/// Both URLs may be signed, so they are dropped as soon as they have been used.
#[derive(Clone, Default, PartialEq, Serialize)]
pub struct Transfers {
    pub file_url: Option<String>,
    /// Only for `file_url`'s own origin.
    pub file_headers: Vec<(String, String)>,
    pub forward_url: Option<String>,
}

impl fmt::Debug for Transfers {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Transfers").finish_non_exhaustive()
    }
}

//! What released versions promised: names, bodies and stored data.

mod golden;
mod upgrade;

use std::fs;

use crate::support::*;

use crate::*;
use std::{ffi::OsString, io::Read, ops::ControlFlow, path::PathBuf, sync::atomic::AtomicBool};
#[derive(Debug, Clone)]
pub struct WorkerCommand {
    pub program: PathBuf,
    pub args: Vec<OsString>,
}
pub struct Decoders {
    budget: Budget,
}
impl Decoders {
    pub fn new(_command: WorkerCommand, _scratch_dir: PathBuf, budget: Budget) -> Self {
        Self { budget }
    }
    pub fn budget(&self) -> &Budget {
        &self.budget
    }
    pub fn pictures(
        &self,
        _: Source<'_>,
        _: &PictureShape,
        _: &AtomicBool,
        _: &mut dyn FnMut(Picture) -> ControlFlow<()>,
    ) -> Result<Reading, DecodeError> {
        Reading::default().add_gap(Gap { reason: GapReason::Undecodable, message: String::new() });
        Err(DecodeError::WorkerUnavailable("not written yet".into()))
    }
    pub fn hidden_parts(
        &self,
        _: Source<'_>,
        _: &AtomicBool,
        _: &mut dyn FnMut(&Place, &mut dyn Read) -> ControlFlow<()>,
    ) -> Result<Reading, DecodeError> {
        Err(DecodeError::WorkerUnavailable("not written yet".into()))
    }
}

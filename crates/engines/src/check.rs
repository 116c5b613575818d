//! Running an engine's check on a file. This is the only place where a file is walked for a scan.
//!
//! A check takes parts or pictures and returns facts. It opens no container.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cordon_domain::{
    CheckOptions, CoverageTable, EngineResult, Evidence, Fingerprint, Location, PartHashes,
};
use cordon_media::{Caller, Decoders, Picture, PictureOptions, Source, Walk, WalkOptions};
use cordon_memory::MemoryBudget;

use crate::{Engine, EngineContext, EngineError, block_list};

/// One engine's work on one file.
pub trait Check {
    /// Takes a picture as soon as it is decoded, if the engine has a [`Engine::picture_shape`].
    fn take_picture(&mut self, _picture: Picture) -> Result<(), EngineError> {
        Ok(())
    }

    /// Runs when the walk has ended. It marks each part that it has dealt with in `coverage`, and
    /// a part that it leaves unmarked keeps the file from being clean.
    fn finish(
        self: Box<Self>,
        walk: &Walk,
        coverage: &mut CoverageTable,
    ) -> Result<Facts, EngineError>;
}

/// What a check found. The fields are those of an [`EngineResult`].
pub struct Facts {
    pub evidence: Evidence,
    pub version: String,
    pub fingerprint: Option<Fingerprint>,
    pub hashes: Vec<PartHashes>,
}

/// An engine, with the decoders that walk files for it. Every method blocks.
pub struct CheckRunner {
    pub engine: Arc<dyn Engine>,
    decoders: Arc<Decoders>,
    memory: Arc<MemoryBudget>,
}

impl CheckRunner {
    pub fn new(engine: Arc<dyn Engine>, context: &EngineContext) -> Self {
        Self { engine, decoders: context.decoders.clone(), memory: context.memory.clone() }
    }

    /// Returns soon after the caller cancels. Many threads call it at once.
    pub fn run(
        &self,
        file: Source<'_>,
        options: &CheckOptions,
        caller: Caller<'_>,
    ) -> Result<EngineResult, EngineError> {
        if caller.cancel.load(Ordering::Relaxed) {
            return Err(EngineError::Cancelled);
        }
        let mut check = self.engine.start_check(options, caller)?;
        let (own_shape, blocked) = (self.engine.picture_shape(), &options.block_list.hashes);
        let shape = own_shape.or((!blocked.is_empty()).then_some(block_list::SHAPE));
        let pictures = shape.map(|shape| PictureOptions {
            tiles: options.tile_threshold.is_some(),
            hashes: !blocked.is_empty(),
            ..shape.into()
        });
        let (mut matches, mut taken) = (Vec::new(), Ok(()));
        let wanted = WalkOptions { pictures, keeps_parts: own_shape.is_none() };
        let walk = self.decoders.walk(file, wanted, caller, &mut |picture| {
            matches.extend(block_list::find(&picture.info, blocked));
            taken = check.take_picture(picture);
            if taken.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        let mut walk = taken.and(walk.map_err(EngineError::from))?;
        matches.into_iter().for_each(|(part, feature)| walk.add_feature(part, feature));
        finish(check, walk, options)
    }

    /// Runs the check only if the file is plain. For a check that takes pictures, that is no more
    /// work than one pass over the file.
    pub fn run_if_plain(&self, file: Source<'_>, options: &CheckOptions) -> Option<EngineResult> {
        let walk = Walk::begin(file).ok().filter(|walk| walk.is_plain)?;
        let (memory, cancel) = (self.memory.reservation(), AtomicBool::new(false));
        let caller = Caller { account: 0, memory: &memory, cancel: &cancel };
        finish(self.engine.start_check(options, caller).ok()?, walk, options).ok()
    }

    /// The picture at a location in one of this engine's results, as a PNG.
    pub fn preview(
        &self,
        file: Source<'_>,
        location: &Location,
        caller: Caller<'_>,
    ) -> Result<Option<Vec<u8>>, EngineError> {
        Ok(self.decoders.preview(file, location, caller)?)
    }
}

fn finish(
    check: Box<dyn Check + '_>,
    mut walk: Walk,
    options: &CheckOptions,
) -> Result<EngineResult, EngineError> {
    let mut coverage = std::mem::take(&mut walk.coverage);
    let Facts { evidence, version, fingerprint, hashes } = check.finish(&walk, &mut coverage)?;
    Ok(EngineResult {
        evidence,
        hashes,
        contents: walk.contents,
        parts: coverage.summary(&Vec::from_iter(walk.parts.iter().map(|part| &part.facts))),
        gaps: coverage.gaps,
        unlisted_gaps: coverage.unlisted_gaps,
        version,
        fingerprint: fingerprint.map(|engine| options.fingerprint(engine)),
    })
}

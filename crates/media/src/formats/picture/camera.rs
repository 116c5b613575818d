//! Camera raw files: the previews that viewers show, and the sensor's data that editors develop.

use super::{carved, rare};
use crate::helpers::Helper;
use crate::walk::{Blob, Fault, INPUT_PATH, Outcome, Walker};

pub(in crate::formats) fn read(walker: &mut Walker, content: Blob<'_>) -> Outcome {
    carved::read_pictures(walker, content.bytes, &mut 0)?;
    // At half size, which needs no interpolation, and with the camera's white balance.
    let mut dcraw =
        walker.run(Helper::DcrawEmu, &["-h", "-w", "-Z", "-", INPUT_PATH], content.to_file()?)?;
    let developed = walker.collect(&mut dcraw)?;
    let complaint: String = dcraw.new_log();
    dcraw.finish()?;
    // It reports success all the same.
    if developed.as_ref().is_empty() {
        let cause: &str = complaint.rsplit(':').next().unwrap_or_default().trim();
        return Err(Fault::broken("camera raw file")(cause));
    }
    rare::read_pnm(walker, developed.as_ref())
}

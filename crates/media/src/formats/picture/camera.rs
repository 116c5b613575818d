//! Camera raw files: the previews that viewers show, and the sensor's data that editors develop.

use super::{carved, rare};
use crate::helpers::Helper;
use crate::sink::{Blob, INPUT_PATH, ReadError, ReadResult, Sink};

pub(crate) fn read(sink: &mut Sink, content: Blob<'_>) -> ReadResult {
    carved::read_pictures(sink, content.bytes, &mut 0)?;
    sink.decode(|sink| develop(sink, content))
}

pub(super) fn develop(sink: &mut Sink, content: Blob<'_>) -> ReadResult {
    // With the camera's white balance, and for a check at half size, which needs no interpolation.
    let args = &["-h", "-w", "-Z", "-", INPUT_PATH][usize::from(sink.is_capturing())..];
    let mut dcraw = sink.run(Helper::DcrawEmu, args, content.to_file()?)?;
    let developed = sink.unpack(&mut dcraw)?;
    let complaint = dcraw.new_log();
    dcraw.finish()?;
    // It reports success all the same.
    if developed.as_ref().is_empty() {
        let cause = complaint.rsplit(':').next().unwrap_or_default().trim();
        return Err(ReadError::broken("camera raw file")(cause));
    }
    rare::read_pnm(sink, developed.as_ref())
}

//! The check against an account's blocked pictures. It needs no engine, so it runs beside one.

use cordon_domain::{Feature, FeatureKind, Pdq};
use cordon_media::{PictureInfo, PictureShape, Resize};

/// The shape in which pictures are decoded when no other check wants them.
pub(crate) const SHAPE: PictureShape =
    PictureShape { width: 224, height: 224, resize: Resize::Stretch };

/// If the picture is a copy of a blocked one, gives its part and the finding.
pub(crate) fn find(picture: &PictureInfo, blocked: &[Pdq]) -> Option<(usize, Feature)> {
    Pdq::any_match(&picture.hashes?.map(Pdq), blocked).then(|| {
        let description = "a copy of a picture on the block list".into();
        let location = picture.location.clone();
        (picture.part, Feature { kind: FeatureKind::BlockedPicture, description, location })
    })
}

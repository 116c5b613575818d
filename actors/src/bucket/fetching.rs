//! Downloading a scanned object again, from wherever it has been moved to.

use cordon_domain::{ObjectMetadata, ObjectRecord, Place, Scan};
use futures_util::StreamExt;

use super::s3::S3;
use crate::{AwsConnector, Cordon, TransferError, Upload, UploadSink};

/// `None` if the scan is not an object's, or if no place still has its bytes or those of its copy.
pub(crate) async fn fetch_scanned_object(
    cordon: &Cordon,
    network: &dyn AwsConnector,
    scan: &Scan,
) -> Result<Option<Upload>, TransferError> {
    let (account, Some(ObjectMetadata { bucket, key, .. })) =
        (scan.key.account, ObjectMetadata::of(scan))
    else {
        return Ok(None);
    };
    let records =
        cordon.store().objects_of_key(account, &bucket, &key).map_err(TransferError::transient)?;
    let is_own = records.iter().filter_map(ObjectRecord::scan).any(|(id, _)| id == scan.key.scan);
    let files = [scan, scan.innermost()]
        .map(|scan| scan.file.as_ref().map(|file| (file.size_bytes, file.hash)));
    let sections = cordon
        .buckets()
        .map(|watched| &watched.settings)
        .filter(|settings| is_own && settings.account == account);
    for address in sections
        .map(|settings| &settings.address)
        .filter(|address| address.bucket == bucket && address.covers(&key))
    {
        let s3 = S3::new(network, address);
        for place in [Place::Clean, Place::Watched, Place::Quarantine, Place::Withdrawn] {
            let Some(name) = address.place(place, &key, scan.key.scan) else { continue };
            let Some((object, mut body)) = s3.get(&name).await? else { continue };
            if files.iter().flatten().all(|(size_bytes, _)| *size_bytes != object.stamp.size_bytes)
            {
                continue;
            }
            let receive = async |mut sink: UploadSink| {
                while let Some(chunk) = body.next().await {
                    sink.write(&chunk?).await?;
                }
                Ok(sink.finish(None).await?)
            };
            let upload = cordon.spool(account, receive).await?;
            if files.contains(&Some((object.stamp.size_bytes, upload.hash()))) {
                return Ok(Some(upload));
            }
        }
    }
    Ok(None)
}

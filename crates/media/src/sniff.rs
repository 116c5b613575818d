use crate::{FileType, Source};
pub const SNIFF_BYTES: usize = 4096;
pub fn sniff(_head: &[u8]) -> FileType {
    FileType::Unknown
}
pub fn sniff_source(_source: Source<'_>) -> std::io::Result<FileType> {
    Ok(FileType::Unknown)
}

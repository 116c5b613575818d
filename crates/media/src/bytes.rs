//! Reading fields out of untrusted bytes without panicking.

/// Every method answers `None` or `false` for a position past the end.
pub(crate) trait Fields {
    fn span(&self, at: usize, length: usize) -> Option<&[u8]>;
    /// Everything from `at` on; empty past the end.
    fn after(&self, at: usize) -> &[u8];
    /// The first `length` bytes, or all if there are fewer.
    fn up_to(&self, length: usize) -> &[u8];

    fn has(&self, at: usize, magic: &[u8]) -> bool {
        self.span(at, magic.len()) == Some(magic)
    }
    fn holds(&self, needle: &[u8]) -> bool {
        memchr::memmem::find(self.after(0), needle).is_some()
    }
    fn array<const N: usize>(&self, at: usize) -> Option<[u8; N]> {
        self.span(at, N)?.try_into().ok()
    }
    fn byte(&self, at: usize) -> Option<u8> {
        self.array(at).map(u8::from_le_bytes)
    }
    fn le16(&self, at: usize) -> Option<usize> {
        self.array(at).map(|field| u16::from_le_bytes(field).into())
    }
    fn le32(&self, at: usize) -> Option<usize> {
        self.array(at).map(|field| u32::from_le_bytes(field) as usize)
    }
    fn le64(&self, at: usize) -> Option<usize> {
        u64::from_le_bytes(self.array(at)?).try_into().ok()
    }
    fn be16(&self, at: usize) -> Option<usize> {
        self.array(at).map(|field| u16::from_be_bytes(field).into())
    }
    fn be32(&self, at: usize) -> Option<usize> {
        self.array(at).map(|field| u32::from_be_bytes(field) as usize)
    }
}

impl Fields for [u8] {
    fn span(&self, at: usize, length: usize) -> Option<&[u8]> {
        self.get(at..at.checked_add(length)?)
    }
    fn after(&self, at: usize) -> &[u8] {
        self.get(at..).unwrap_or_default()
    }
    fn up_to(&self, length: usize) -> &[u8] {
        self.get(..length).unwrap_or(self)
    }
}

pub(crate) fn crc32(bytes: &[u8]) -> usize {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum() as usize
}

pub(crate) fn is_all_zero(bytes: &[u8]) -> bool {
    const ZEROS: [u8; 4096] = [0; 4096];
    bytes.chunks(ZEROS.len()).all(|chunk| ZEROS.starts_with(chunk))
}

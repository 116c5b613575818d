#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum FileType {
    Unknown,
}
impl FileType {
    pub fn mime(self) -> &'static str {
        "application/octet-stream"
    }
    pub fn is_picture_or_video(self) -> bool {
        false
    }
    pub fn may_hold_pictures(self) -> bool {
        false
    }
    pub fn may_hide_from_clamav(self) -> bool {
        false
    }
}

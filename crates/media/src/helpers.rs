#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MissingHelper {
    pub program: &'static str,
    pub needed_for: &'static str,
    pub package: &'static str,
}
pub fn missing_helpers() -> Vec<MissingHelper> {
    Vec::new()
}

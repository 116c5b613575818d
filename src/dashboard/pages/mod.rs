//! Each page, with the forms that it posts.

pub mod answer;
mod chart;
pub mod console;
pub mod decisions;
pub mod docs;
pub mod drop_zone;
pub mod endpoints;
mod findings;
pub mod keys;
pub mod overview;
mod parts;
pub mod people;
pub mod policies;
pub mod report;
pub mod review;
mod rules;
pub mod sanitized;
pub mod scans;
pub mod settings;
pub mod sign_in;

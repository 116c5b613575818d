//! The dashboard and the console: their guards over HTTP, and their pages in headless Chromium.

mod access;
pub mod browser;
mod console;
mod in_browser;
mod limits;
mod pages;
pub mod review;
mod traps;
pub mod visitor;

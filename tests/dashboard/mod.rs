//! The dashboard and the console: their guards over HTTP, and their pages in headless Chromium.

mod access;
pub mod browser;
mod console;
mod daily_work;
mod in_browser;
mod limits;
mod pages;
pub mod review;
mod slips;
pub mod traps;

pub mod visitor;

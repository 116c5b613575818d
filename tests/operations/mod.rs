//! Running Cordon: its settings, commands, metrics, logs, certificates and proxy mode.

mod admin_commands;
mod calibrate;
mod certificates;
mod doctor;
mod logs;
mod metrics;
mod proxy;
mod scan_command;
mod scan_faults;
mod settings;
pub mod tools;

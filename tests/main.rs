//! Cordon as its users meet it: the real binary, clamd, model and an HTTPS receiver, on loopback.

#![allow(clippy::unwrap_used)]

mod support;

mod administration;
mod api;
mod clients;
mod compatibility;
mod dashboard;
mod detection;
mod first_verdict;
mod formats;
mod listeners;
mod operations;
mod policies;
mod production;
mod reliability;
mod ways;

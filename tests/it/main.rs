//! Tests of the real binary, against servers that each test starts on loopback.

// Helpers fail a test by panicking, as the tests themselves do.
#![allow(clippy::unwrap_used)]

mod agents;
#[cfg(feature = "builtin-model")]
mod builtin;
mod capable;
mod changes;
mod config;
mod console;
mod conversations;
mod engine;
mod japanese;
mod keeping;
mod memory;
mod plans;
mod providers;
mod router;
mod secrets;
mod skills;
mod status;
mod store;
mod support;
mod tools;

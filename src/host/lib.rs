//! What reyn takes from the machine that it runs on: settings, time, threads, its socket and the network.

pub mod clock;
pub mod config;
pub mod network;
pub mod socket;
pub mod threads;

//! The actors that do the work.

pub mod router;

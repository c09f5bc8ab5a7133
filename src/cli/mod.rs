//! Arguments, wiring, headless commands and exit codes.

mod doctor;
mod catalogue;
mod output;

pub use output::{Failure, Output};

pub fn main() -> std::process::ExitCode {
    todo!()
}

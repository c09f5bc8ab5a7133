//! reyn, a terminal console for operators of LLM agents. `docs/architecture.md` is the map.

mod cli;
mod client;
#[cfg(feature = "builtin-model")]

fn main() -> std::process::ExitCode {
    cli::main()
}

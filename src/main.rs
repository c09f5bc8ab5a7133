//! reyn, a terminal console for operators of LLM agents. `docs/architecture.md` is the map.

mod cli;
mod client;

fn main() -> std::process::ExitCode {
    cli::main()
}

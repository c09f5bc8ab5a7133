//! reyn, a terminal console for operators of LLM agents. `docs/architecture.md` is the map.

mod agents;
mod cli;
mod client;
mod clock;
mod config;
mod coordinator;
mod engine;
mod exec;
mod instructions;
mod link;
mod llm;
#[cfg(feature = "builtin-model")]
mod local;
mod memory;
mod network;
mod plan;
mod protocol;
mod ranking;
mod skills;
mod socket;
mod state;
mod store;
mod tape;
#[cfg(test)]
mod testing;
mod threads;
mod tools;
mod tui;
mod workspace;

fn main() -> std::process::ExitCode {
    cli::main()
}

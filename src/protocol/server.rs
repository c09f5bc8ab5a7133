//! The state of an MCP server.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::text;

/// One server, as `/mcp` and `reyn mcp list` show it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct McpStatus {
    pub name: String,
    /// Such as `starting`, `ready` or `needs login`. `docs/mcp.md` lists them.
    pub state: String,
    /// By the names that plans and models use.
    pub tools: Vec<String>,
    pub error: Option<String>,
}

impl McpStatus {
    pub fn new(name: &str, state: &str, error: Option<String>) -> Self {
        Self { name: name.to_owned(), state: state.to_owned(), tools: Vec::new(), error }
    }
}

impl fmt::Display for McpStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.state)?;
        match &self.error {
            Some(error) => write!(f, ": {error}"),
            None if self.tools.is_empty() => Ok(()),
            None => write!(f, ", with {}", text::list(&self.tools)),
        }
    }
}

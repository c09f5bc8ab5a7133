//! `reyn approvals`: what answers of `always` and `similar` have saved for this project.

use clap::Subcommand;
use serde_json::json;

use super::{Failure, Output};
use reyn_host::config::{Config, Grant};
use reyn_protocol::{by_prefix, text};

/// Enough of a grant's digest to tell it from the others.
const ID_LENGTH: usize = 8;

#[derive(Debug, Default, Subcommand)]
pub enum Action {
    /// List the saved approvals
    #[default]
    List,
    /// Take one back, so that reyn asks again
    Rm {
        /// Its id, or a unique prefix
        id: String,
    },
}

impl Action {
    pub fn run(self, Config { user, project, .. }: &Config, output: Output) -> Result<(), Failure> {
        let mut grants = user.grants(project);
        if let Self::Rm { id } = &self {
            let id = by_prefix("approval", id, grants.iter().map(|grant| &grant.id))?.clone();
            grants.retain(|grant| grant.id == id);
            let revoked = grants.iter().try_for_each(|grant| user.revoke(project, grant));
            revoked.map_err(|error| Failure::Failed(error.to_string()))?;
        } else if grants.is_empty() {
            Output::note("no approval is saved for this project");
        }
        let verb = if matches!(self, Self::List) { "" } else { "removed " };
        for Grant { id, text: grant } in &grants {
            let id = &id[..id.floor_char_boundary(ID_LENGTH)];
            let line = format!("{verb}{id}  {}", text::one_line(grant, 200));
            output.item(&json!({"id": id, "grant": grant}), &line)?;
        }
        Ok(())
    }
}

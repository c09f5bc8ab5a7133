//! A command that runs unasked must destroy nothing that cannot be brought back.

use std::path::PathBuf;

use super::leave::{self, Confinement};
use super::report::OutputReader;
use crate::{PreparedCall, Work};

impl PreparedCall {
    pub fn is_sandboxed(&self) -> bool {
        let Work::Command(launch) = &self.work else { return false };
        matches!(launch.report.confinement, Confinement::Sandboxed(_))
    }

    /// Makes what is `unkept` read-only for a sandboxed command. An error says why reyn keeps
    /// nothing, and the command then has to be approved.
    pub async fn guard(&mut self, unkept: Result<Vec<PathBuf>, String>) {
        let Work::Command(launch) = &mut self.work else { return };
        let reason = match unkept {
            Ok(places) => return launch.report.unkept = places,
            Err(reason) => reason,
        };
        let asked =
            leave::approval(&launch.shell.config, &launch.line, &Confinement::Guarded).await;
        let (None, Ok(Some(mut approval))) = (&self.approval, asked) else { return };
        approval.warning = Some(format!("What it changes or deletes cannot be undone: {reason}."));
        if let Some(kind) = &mut approval.wider.kind
            && launch.report.reader != OutputReader::Model
        {
            kind.push_str(" of steps");
        }
        self.approval = Some(approval);
    }
}

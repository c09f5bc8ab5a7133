//! Approvals that outlast their question. They are among the user's files, so no project can bring
//! any with it. Each has a file of its own, so that two processes cannot lose each other's.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::project::write_durably;
use super::{Project, User, cannot, read_text};
use reyn_protocol::text::fingerprint;
use reyn_protocol::{Approval, ChainId, Choice, Question, Subject};

/// What a grant starts with if the rest is a pattern of commands.
const RULE: &str = "rule ";

pub struct Grant {
    pub id: String,
    /// A kind, such as `shell` or `write`, and what it covers.
    pub text: String,
}

impl User {
    /// Saves what `choice` allows beyond the call that `question` is about.
    pub fn remember(
        &self,
        project: &Project,
        question: &Question,
        approval: &Approval,
        choice: Choice,
    ) -> io::Result<()> {
        match (choice, &approval.wider.kind) {
            (Choice::Always, _) => self.grant(project, &approval.grant),
            (Choice::Similar, _) => {
                let mut rules = approval.wider.similar.iter();
                rules.try_for_each(|rule| self.grant(project, &format!("{RULE}{rule}")))
            }
            (Choice::Plan, Some(kind)) => {
                write_durably(&self.leave_file(project, &question.root, &question.origin, kind), "")
            }
            _ => Ok(()),
        }
    }

    /// Whether the user has answered `always` to this grant in this project.
    pub fn has_granted(&self, project: &Project, grant: &str) -> bool {
        self.grant_file(project, grant).is_file()
    }

    /// Whether the user has answered `plan` to a call of this kind, in the plan or turn of `job`.
    pub fn has_given_leave(
        &self,
        project: &Project,
        root: &ChainId,
        job: &Subject,
        kind: &str,
    ) -> bool {
        self.leave_file(project, root, job, kind).is_file()
    }

    pub fn grants(&self, project: &Project) -> Vec<Grant> {
        let read = |path: &Path| {
            let text = read_text(path).ok()?;
            let text = text.strip_suffix('\n').unwrap_or(&text).to_owned();
            Some(Grant { id: path.file_name()?.to_str()?.to_owned(), text })
        };
        let files = fs::read_dir(self.grants_dir(project)).into_iter().flatten().flatten();
        let grants = files.filter_map(|file| read(&file.path()));
        // A name that starts with a dot is a write that has not finished.
        let mut grants: Vec<_> = grants.filter(|grant| !grant.id.starts_with('.')).collect();
        grants.sort_by(|a, b| a.text.cmp(&b.text));
        grants
    }

    /// The patterns that answers of `similar` have saved.
    pub fn rules(&self, project: &Project) -> Vec<String> {
        let grants = self.grants(project);
        grants.iter().filter_map(|grant| Some(grant.text.strip_prefix(RULE)?.to_owned())).collect()
    }

    pub fn revoke(&self, project: &Project, grant: &Grant) -> io::Result<()> {
        let path = self.grants_dir(project).join(&grant.id);
        fs::remove_file(&path).map_err(cannot("remove", &path))
    }

    pub(super) fn grant(&self, project: &Project, grant: &str) -> io::Result<()> {
        write_durably(&self.grant_file(project, grant), &format!("{grant}\n"))
    }

    fn grants_dir(&self, project: &Project) -> PathBuf {
        self.project_dir(project).join("grants")
    }

    fn grant_file(&self, project: &Project, grant: &str) -> PathBuf {
        self.grants_dir(project).join(fingerprint(grant.as_bytes()))
    }

    fn leave_file(&self, project: &Project, root: &ChainId, job: &Subject, kind: &str) -> PathBuf {
        let plan = job.own_plan().map(ToString::to_string).unwrap_or_default();
        let leave = format!("{root} {plan} {} {kind}", job.turn.unwrap_or_default());
        self.project_dir(project).join("leaves").join(fingerprint(leave.as_bytes()))
    }
}

//! The programs of this machine that some tests need.

use std::process::Command;

use super::Project;

/// Whether this line of shell works here. If not, the test that needs it is skipped.
pub fn has(probe: &str) -> bool {
    let works = Command::new("sh").args(["-c", probe]).output().unwrap().status.success();
    if !works {
        assert!(std::env::var_os("REYN_TEST_SYSTEM").is_none(), "`{probe}` has to work");
        eprintln!("skipped: `{probe}` does not work here");
    }
    works
}

pub fn has_bubblewrap() -> bool {
    has("bwrap --unshare-all --ro-bind / / --proc /proc true")
}

impl Project {
    /// Runs a line of shell in the project, as the user would.
    #[track_caller]
    pub fn by_hand(&self, line: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", line]).env_clear().envs(&self.env).current_dir(&self.root);
        let done = shell.output().unwrap();
        assert!(done.status.success(), "{done:?}");
        String::from_utf8(done.stdout).unwrap()
    }

    /// Makes it a repository, with all that it holds in one commit.
    pub fn commit_all(&self) -> &Self {
        self.by_hand("git init -q; git config user.name a; git config user.email a@example.com; git add .; git commit -qm first");
        self
    }
}

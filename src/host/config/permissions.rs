//! What tools may do without asking.

use serde::Deserialize;

use super::Config;

#[derive(Debug, Clone, Deserialize)]
pub struct Permissions {
    pub write: Permission,
    pub shell: Permission,
    pub web: Permission,
    pub mcp: Permission,
    pub commands: CommandRules,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Permission {
    Allow,
    Ask,
    Deny,
    /// For commands alone: allowed where bubblewrap confines them, and else asked about.
    Sandboxed,
    /// For the web alone: asked about where a request could carry the project's data away.
    Guarded,
}

impl Permission {
    pub fn is_looser_than(self, other: Self) -> bool {
        let order = [Self::Allow, Self::Guarded, Self::Sandboxed, Self::Ask, Self::Deny];
        let place = |permission| order.iter().position(|&each| each == permission);
        place(self) < place(other)
    }
}

/// Patterns of commands, in which `*` stands for anything.
#[derive(Debug, Clone, Deserialize)]
pub struct CommandRules {
    pub allow: Vec<String>,
    pub deny: Vec<String>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Sandbox {
    /// More folders in which commands may write. They start at the project's root, or at `~`.
    pub write: Vec<String>,
}

impl Config {
    pub fn write_permission(&self) -> Permission {
        self.unless_auto(self.settings.permissions.write, Permission::Allow)
    }

    pub fn shell_permission(&self) -> Permission {
        self.unless_auto(self.settings.permissions.shell, Permission::Sandboxed)
    }

    /// The same settings, with the operator's `/auto` on top.
    pub fn with_auto(&self, is_on: bool) -> Self {
        let mut config = self.clone();
        config.launch.flags.auto = Some(is_on);
        config
    }

    /// `--auto` spares questions, and lifts no `deny`.
    fn unless_auto(&self, set: Permission, auto: Permission) -> Permission {
        if self.launch.flags.auto == Some(true) && set != Permission::Deny { auto } else { set }
    }
}

//! The registry of tools: each one's name, the setting that governs it, and what a call can do.
//!
//! A tool exists only as a row of a table here, so it cannot lack any of these. The crate that
//! carries it out matches on its enum for the description and the handler, with no catch-all arm.

/// The tools of MCP servers are called `mcp__SERVER__TOOL`.
pub const MCP_PREFIX: &str = "mcp__";

/// Makes an enum whose variants have the names that models use and that the log stores.
macro_rules! named_enum {
    ($(#[$doc:meta])* $kind:ident { $($variant:ident $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum $kind {
            $($variant,)*
        }

        impl $kind {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn named(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|known| known.name() == name)
            }

            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }

        impl PartialEq<$kind> for String {
            fn eq(&self, other: &$kind) -> bool {
                self == other.name()
            }
        }
    };
}

/// Makes such an enum from rows that also give each tool its [`ToolRules`].
macro_rules! tool_table {
    ($(#[$doc:meta])* $kind:ident {
        $($variant:ident $name:literal $permission:ident $effect:ident $shows:ident $masks:ident;)*
    }) => {
        named_enum! { $(#[$doc])* $kind { $($variant $name,)* } }

        impl $kind {
            pub const fn rules(self) -> ToolRules {
                match self {
                    $(Self::$variant => ToolRules {
                        permission: PermissionKey::$permission,
                        effect: ToolEffect::$effect,
                        shows: Shows::$shows,
                        masks: MaskedArguments::$masks,
                    },)*
                }
            }
        }
    };
}

tool_table! {
    /// The tools that act on files, processes and the web, in the order that models are given them.
    BuiltInTool {
        // Variant   Name             Permission  Effect       Shows      Masks
        ReadFile     "read_file"      Free        Reads        Project    Refused;
        ListDir      "list_dir"       Free        Reads        Project    Refused;
        Glob         "glob"           Free        Reads        Project    Refused;
        Grep         "grep"           Free        Reads        Project    Refused;
        WriteFile    "write_file"     Write       WritesFile   NoProject  Taken;
        EditFile     "edit_file"      Write       WritesFile   Project    Taken;
        Shell        "shell"          Shell       RunsCommand  Project    Refused;
        WebSearch    "web_search"     Web         ReachesWeb   NoProject  Refused;
        WebFetch     "web_fetch"      Web         ReachesWeb   NoProject  Refused;
    }
}

tool_table! {
    /// The tools that the engine carries out itself. Work that one of them starts is held to the
    /// permissions call by call.
    EngineTool {
        // Variant   Name             Permission  Effect       Shows      Masks
        AskUser      "ask_user"       Free        SteersWork   NoProject  Taken;
        GiveUp       "give_up"        Free        SteersWork   NoProject  Taken;
        FindTools    "find_tools"     Free        Reads        NoProject  Taken;
        RunSkill     "run_skill"      Free        StartsWork   Project    Taken;
        SendToAgent  "send_to_agent"  Free        StartsWork   Project    Taken;
        Plan         "plan"           Free        StartsWork   NoProject  Taken;
        PlanStatus   "plan_status"    Free        Reads        Project    Taken;
        ControlPlan  "control_plan"   Free        SteersWork   NoProject  Taken;
    }
}

const MCP_RULES: ToolRules = ToolRules {
    permission: PermissionKey::Mcp,
    effect: ToolEffect::CallsServer,
    shows: Shows::Project,
    masks: MaskedArguments::Refused,
};

named_enum! {
    /// A step's own commands. Events and approvals name them in place of a tool, and no model can
    /// call them.
    StepCommand {
        Run "run",
        Check "check",
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    BuiltIn(BuiltInTool),
    Engine(EngineTool),
    /// Only its server can say whether it exists.
    Mcp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ToolRules {
    pub permission: PermissionKey,
    pub effect: ToolEffect,
    pub shows: Shows,
    pub masks: MaskedArguments,
}

/// The setting under `permissions` that governs a tool.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PermissionKey {
    /// None does. A call still asks where its handler finds a reason, such as a file of secrets.
    Free,
    Write,
    Shell,
    Web,
    Mcp,
}

/// The most that a call can do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ToolEffect {
    Reads,
    /// It changes nothing, and its arguments leave the machine.
    ReachesWeb,
    /// It changes the one file that it names.
    WritesFile,
    RunsCommand,
    /// It may do anything, unless its server says that it only reads.
    CallsServer,
    /// It hands work to a plan, a skill or another agent.
    StartsWork,
    /// It holds up, fails or redirects work that is under way.
    SteersWork,
}

/// Whether a result can hold the project's files or a command's output.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shows {
    Project,
    NoProject,
}

/// What becomes of a call whose arguments hold the mask of a secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MaskedArguments {
    /// The mask would be used as if it were the value.
    Refused,
    /// The tool puts a file's own values back, or only passes the words on.
    Taken,
}

impl Tool {
    /// `None` for a name that a model made up, and for a [`StepCommand`].
    pub fn named(name: &str) -> Option<Self> {
        if name.starts_with(MCP_PREFIX) {
            return Some(Self::Mcp);
        }
        BuiltInTool::named(name).map(Self::BuiltIn).or(EngineTool::named(name).map(Self::Engine))
    }

    pub const fn rules(self) -> ToolRules {
        match self {
            Self::BuiltIn(tool) => tool.rules(),
            Self::Engine(tool) => tool.rules(),
            Self::Mcp => MCP_RULES,
        }
    }

    /// Whether `name` is a tool with this effect.
    pub fn has_effect(name: &str, effect: ToolEffect) -> bool {
        Self::named(name).is_some_and(|tool| tool.rules().effect == effect)
    }

    /// What is no tool, such as a step's own command, is taken to show it.
    pub fn shows_project(name: &str) -> bool {
        Self::named(name).is_none_or(|tool| tool.rules().shows == Shows::Project)
    }
}

impl ToolEffect {
    pub const fn is_read_only(self) -> bool {
        match self {
            Self::Reads | Self::ReachesWeb => true,
            Self::WritesFile
            | Self::RunsCommand
            | Self::CallsServer
            | Self::StartsWork
            | Self::SteersWork => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_has_two_meanings() {
        for &tool in BuiltInTool::ALL {
            assert_eq!(Tool::named(tool.name()), Some(Tool::BuiltIn(tool)));
        }
        for &tool in EngineTool::ALL {
            assert_eq!(Tool::named(tool.name()), Some(Tool::Engine(tool)));
        }
        for command in StepCommand::ALL {
            assert_eq!(Tool::named(command.name()), None);
            assert!(Tool::shows_project(command.name()));
        }
    }

    #[test]
    fn a_built_in_tool_is_free_only_if_it_reads() {
        for tool in BuiltInTool::ALL {
            let ToolRules { permission, effect, .. } = tool.rules();
            assert!(permission != PermissionKey::Free || effect == ToolEffect::Reads, "{tool:?}");
        }
    }
}

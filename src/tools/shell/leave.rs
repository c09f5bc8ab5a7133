//! Whether a command needs the operator's approval, and what confines it.

use std::sync::Arc;

use crate::{Fallible, blocking};
use reyn_exec::{Bubblewrap, Denial, ParsedLine, landlock};
use reyn_host::config::{Config, Permission};
use reyn_protocol::{Approval, BuiltInTool, WiderGrants};

#[derive(Debug, Clone)]
pub enum Confinement {
    /// Landlock, for a command that was approved.
    Guarded,
    Sandboxed(Bubblewrap),
    /// With why the sandbox is not to be had.
    GuardedInstead(String),
    Unconfined,
    /// A runner's name, and its launcher.
    Launcher(String, Vec<String>),
}

impl Confinement {
    fn warning(&self) -> Option<String> {
        let unguarded = (!landlock::is_enforced()).then_some(
            "No sandbox is enforced on this system: the command can change any of your files.",
        );
        match self {
            Self::Sandboxed(_) => None,
            Self::Guarded => unguarded.map(str::to_owned),
            Self::GuardedInstead(cause) => Some(format!(
                "It cannot run sandboxed: {cause}. {}",
                unguarded.unwrap_or("It can use the network, and change all of the project.")
            )),
            Self::Unconfined => Some(
                "It runs unconfined: it can change any of your files, and use the network.".into(),
            ),
            Self::Launcher(name, _) => {
                Some(format!("It runs through the runner {name}, where nothing confines it."))
            }
        }
    }
}

/// What to ask before `line` runs, if anything. An error is a rule's refusal.
pub async fn approval(
    config: &Arc<Config>,
    line: &str,
    confinement: &Confinement,
) -> Fallible<Option<Approval>> {
    let is_free = match confinement {
        Confinement::Sandboxed(_) => true,
        Confinement::Unconfined => false,
        _ => config.shell_permission() == Permission::Allow,
    };
    if is_free && config.settings.permissions.commands.deny.is_empty() {
        return Ok(None);
    }
    let (config, line, confinement) = (Arc::clone(config), line.to_owned(), confinement.clone());
    blocking(move || by_rules(&config, &line, &confinement, is_free)).await
}

fn by_rules(
    Config { settings, user, project, .. }: &Config,
    line: &str,
    confinement: &Confinement,
    is_free: bool,
) -> Fallible<Option<Approval>> {
    let (rules, parsed) = (&settings.permissions.commands, ParsedLine::parse(line));
    let doubt = match parsed.denial(&rules.deny) {
        Some(Denial::Certain(rule)) => {
            return Err(format!(
                "this command is denied by the rule {rule:?} in permissions.commands"
            ));
        }
        Some(Denial::Possible(rule)) => {
            Some(format!("reyn cannot tell whether the rule {rule:?} denies this command."))
        }
        None if is_free => return Ok(None),
        None => None,
    };
    let kind = match confinement {
        Confinement::Launcher(name, _) => format!("shell@{name}"),
        Confinement::Unconfined => "unconfined".to_owned(),
        _ => "shell".to_owned(),
    };
    let warnings = doubt.iter().cloned().chain(confinement.warning());
    let is_once = matches!(confinement, Confinement::Unconfined);
    let mut approval = Approval {
        tool: BuiltInTool::Shell.name().to_owned(),
        action: line.into(),
        warning: warnings.reduce(|doubt, warning| format!("{doubt} {warning}")),
        grant: format!("{kind} {line}"),
        diff: None,
        wider: Box::new(WiderGrants { is_once, ..WiderGrants::default() }),
    };
    if !is_once && user.has_granted(project, &approval.grant) {
        return Ok(None);
    }
    if is_once || doubt.is_some() {
        return Ok(Some(approval));
    }
    let allowed = [&rules.allow[..], &user.rules(project)].concat();
    *approval.wider = WiderGrants { similar: parsed.similar(&allowed), kind: Some(kind), is_once };
    Ok((!parsed.is_allowed(&allowed)).then_some(approval))
}

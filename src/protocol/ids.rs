//! Names of things. Each is checked when it is made or read, so any of them is safe in a path.

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use fastrand::Rng;
use ring::digest;
use serde::{Deserialize, Serialize};
use unicode_normalization::char::is_combining_mark;

use super::{Item, Refusal, text};

/// An event's position in the project's log, from 1.
pub type Seq = u64;

#[derive(Debug, thiserror::Error)]
#[error(
    "{name:?} is not a valid {what}; use 1 to 64 letters of any script, digits, \"_\" or \"-\""
)]
pub struct InvalidName {
    what: &'static str,
    name: String,
}

/// In the one spelling that is stored, so that names which look the same are the same.
pub fn as_name(typed: &str) -> Option<Cow<'_, str>> {
    /// A file's name has up to 255, of which its ending takes some.
    const MOST_BYTES: usize = 200;
    let name = text::composed(typed);
    let is_allowed = |c: char| c.is_alphanumeric() || "_-".contains(c) || is_combining_mark(c);
    let fits = (1..=64).contains(&name.chars().count()) && name.len() <= MOST_BYTES;
    (fits && name.chars().all(is_allowed)).then_some(name)
}

macro_rules! name {
    ($(#[$doc:meta])* $type:ident, $what:literal) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $type(Arc<str>);

        impl FromStr for $type {
            type Err = InvalidName;

            fn from_str(name: &str) -> Result<Self, InvalidName> {
                let invalid = || InvalidName { what: $what, name: text::one_line(name, 80) };
                as_name(name).map(|name| Self(name.into())).ok_or_else(invalid)
            }
        }

        impl TryFrom<String> for $type {
            type Error = InvalidName;

            fn try_from(name: String) -> Result<Self, InvalidName> {
                name.parse()
            }
        }

        impl AsRef<str> for $type {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $type {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

name!(AgentName, "agent name");
name!(PlanId, "plan id");
name!(StepId, "step id");
name!(QuestionId, "question id");
name!(ConversationId, "conversation id");
name!(
    /// Ties together the work that one user message or one plan sets off.
    ChainId,
    "chain id"
);

/// A letter first, so that YAML never reads it as a number, and no look-alike characters.
fn name_from(length: usize, mut pick: impl FnMut(usize) -> usize) -> Arc<str> {
    const ALPHABET: &[u8] = b"abcdefghjkmnpqrstuvwxyz23456789";
    let letter = |position| {
        let choices = if position == 0 { ALPHABET.len() - 8 } else { ALPHABET.len() };
        char::from(ALPHABET[pick(choices)])
    };
    (0..length).map(letter).collect::<String>().into()
}

fn random_name(random: &mut Rng, length: usize) -> Arc<str> {
    name_from(length, |choices| random.usize(..choices))
}

impl Default for AgentName {
    fn default() -> Self {
        Self("default".into())
    }
}

impl PlanId {
    pub fn random() -> Self {
        Self(random_name(&mut Rng::new(), 6))
    }
}

impl StepId {
    /// `step_1`, `step_2`, …
    pub fn numbered(number: usize) -> Self {
        Self(format!("step_{number}").into())
    }
}

impl QuestionId {
    pub fn random(random: &mut Rng) -> Self {
        Self(random_name(random, 6))
    }
}

impl ConversationId {
    pub fn random() -> Self {
        Self(random_name(&mut Rng::new(), 8))
    }

    /// The id of the conversation of `agent` that the event `seq` begins; 0 for its first. Ids that
    /// are stored nowhere yet depend on this, so it must never change.
    pub fn begun(agent: &AgentName, seq: Seq) -> Self {
        let digest = digest::digest(&digest::SHA256, format!("{agent} {seq}").as_bytes());
        let mut bytes = digest.as_ref().iter();
        Self(name_from(8, |choices| bytes.next().map_or(0, |&byte| usize::from(byte) % choices)))
    }
}

impl ChainId {
    pub fn random() -> Self {
        Self(random_name(&mut Rng::new(), 10))
    }

    /// This id with `mark` appended; see `config::User::new_chain`.
    pub fn marked(&self, mark: impl fmt::Display) -> Self {
        Self(format!("{self}-{mark}").into())
    }
}

/// A piece of work that has its own recorded calls.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Job {
    Step {
        plan_id: PlanId,
        step_id: StepId,
        #[serde(
            default,
            deserialize_with = "Item::present",
            skip_serializing_if = "Option::is_none"
        )]
        item: Option<Item>,
        attempt: u32,
    },
    /// Named by the `seq` of the message that it answers.
    Turn { turn: Seq },
}

impl Job {
    pub fn plan_id(&self) -> Option<&PlanId> {
        match self {
            Self::Step { plan_id, .. } => Some(plan_id),
            Self::Turn { .. } => None,
        }
    }
}

/// The place on a job's tape where the result of work that it started belongs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiter {
    #[serde(flatten)]
    pub job: Job,
    pub slot: usize,
}

/// Finds the name that is `prefix`, or else the only one that starts with it.
pub fn by_prefix<T: AsRef<str>>(
    what: &str,
    prefix: &str,
    names: impl IntoIterator<Item = T>,
) -> Result<T, Refusal> {
    let prefix = &*text::composed(prefix);
    let (mut found, others): (Vec<_>, Vec<_>) =
        names.into_iter().partition(|name| !prefix.is_empty() && name.as_ref().starts_with(prefix));
    let exact = found.iter().position(|name| name.as_ref() == prefix);
    let refusal = match (exact, found.len()) {
        (Some(position), _) => return Ok(found.swap_remove(position)),
        (None, 1) => return Ok(found.swap_remove(0)),
        (None, 0) if others.is_empty() => {
            Refusal::not_found(format!("no {what} {prefix:?}; there are no {what}s"))
        }
        (None, 0) => Refusal::not_found(format!(
            "no {what} {prefix:?}; the {what}s are {}",
            text::list(others)
        )),
        (None, _) => Refusal::invalid(format!(
            "more than one {what} starts with {prefix:?}: {}",
            text::list(found)
        )),
    };
    Err(refusal)
}

//! `/auto`: fewer questions for the work that this console starts.

use super::App;
use crate::protocol::{Command, Refusal, Role};

impl App {
    /// With no word, it switches over.
    pub(super) fn set_auto(&mut self, word: &str) -> Result<(), Refusal> {
        self.is_auto = match word.to_lowercase().as_str() {
            "" => !self.is_auto,
            "on" => true,
            "off" => false,
            _ => return Err(Refusal("usage: /auto [on|off]".to_owned())),
        };
        self.request(Command::SetAuto { is_on: self.is_auto });
        let state = if self.is_auto {
            "Auto is on: new work changes the project's files, and runs commands in the sandbox, unasked."
        } else {
            "Auto is off: new work asks as your settings say."
        };
        self.note(Role::Status, state.to_owned());
        Ok(())
    }
}

//! `/auto`: fewer questions for the work that this console starts.

use super::App;
use reyn_protocol::{Command, Refusal, Role};

impl App {
    /// With no word, it switches over.
    pub(super) fn set_auto(&mut self, word: &str) -> Result<(), Refusal> {
        let is_on = match word.to_lowercase().as_str() {
            "" => self.auto != Some(true),
            "on" => true,
            "off" => false,
            _ => return Err(Refusal::invalid("usage: /auto [off]")),
        };
        self.auto = Some(is_on);
        self.request(Command::SetAuto { is_on });
        let state = if is_on {
            "Auto is on: new work changes the project's files, and runs commands in the sandbox, unasked."
        } else {
            "Auto is off: new work asks as your settings say."
        };
        self.note(Role::Status, state.to_owned());
        Ok(())
    }
}

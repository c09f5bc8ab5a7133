//! Choosing a model, and asking before the built-in one is downloaded.

use super::App;
use crate::overlay::{Topic, picker};
use reyn_protocol::{Command, Live, Role};

impl App {
    pub(super) fn pick_model(&mut self) {
        self.overlay = Some(picker::open(&self.model, self.host.builtin_model().as_ref()));
        self.list_models(false);
    }

    pub(super) fn list_models(&mut self, local: bool) {
        self.later(self.host.clone().list_models(local), move |app, listing| {
            if let Some(overlay) = app.overlay.as_mut().filter(|o| matches!(o.topic, Topic::Models))
            {
                picker::add(overlay, listing, local);
            }
        });
    }

    /// Someone who starts to write a message or a command over the picker did not mean it as a name.
    pub(super) fn leave_picker_for_message(&mut self) {
        let picker = self.overlay.as_mut().filter(|overlay| matches!(overlay.topic, Topic::Models));
        let Some(typed) = picker.and_then(|picker| Some(picker.field()?.text())) else { return };
        if typed.starts_with('/') || typed.contains(char::is_whitespace) {
            self.overlay = None;
            self.chat.composer.paste(&typed);
        }
    }

    /// With `from_picker`, the operator has seen the size of any download.
    pub(super) fn choose_model(&mut self, name: &str, from_picker: bool) {
        let chosen = self.host.choose_model(name);
        if chosen.is_err() && self.model.name.is_none() && from_picker && !name.contains('/') {
            self.chat.composer.paste(name);
            return self.send();
        }
        if self.or_complain(chosen).is_none() {
            return;
        }
        self.request(Command::ChooseModel { name: name.trim().to_owned() });
        self.model = self.host.model();
        let about = format!(
            "This is a small {} model, for trying reyn. Switch with /model.",
            self.model.languages
        );
        let about = if self.model.is_builtin { &about } else { "" };
        self.note(Role::Status, format!("The model is now {name}. {about}"));
        if from_picker {
            self.start_download();
        }
    }

    /// Holds back a command that would download the model unasked.
    pub(super) fn asks_to_download(&mut self, command: &Command) -> bool {
        let bytes = self.model.download.filter(|_| command.runs_work() && !self.may_download);
        if let Some(bytes) = bytes {
            self.overlay = Some(picker::download(bytes, self.model.languages, command));
        }
        bytes.is_some()
    }

    pub(super) fn start_download(&mut self) {
        if self.model.download.is_none() || self.download.is_some() {
            return;
        }
        self.may_download = true;
        self.download =
            Some(Live::Setup { stage: "Setting up the model".into(), done: 0, total: 0 });
        self.submit(Command::PrepareModel, |app, result| {
            (app.download, app.model) = (None, app.host.model());
            if app.or_complain(result).is_some() {
                app.say("The model is ready");
            }
        });
    }
}

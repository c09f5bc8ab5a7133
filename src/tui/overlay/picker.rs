//! The model picker, and the question before a download.

use crossterm::event::KeyCode;
use indicatif::DecimalBytes;

use super::{Button, Controls, Filter, Menu, Overlay, Topic};
use crate::deed::OperatorAction;
use crate::text::Document;
use crate::theme::{BOLD, DIM, PLAIN};
use crate::{ListEntry, Listing, ModelStatus};
use reyn_protocol::Command;

fn about_builtin(languages: &str) -> Document {
    let about = format!(
        "The built-in model needs no key. It is a small {languages} model: enough to try reyn, but \
         not for real work. Switch at any time with /model."
    );
    Document::plain(about, PLAIN).spaced()
}

fn offer(ListEntry { name, detail }: ListEntry) -> Button {
    Button { detail, ..Button::new(None, name.clone(), OperatorAction::ChooseModel(name)) }
}

fn filter() -> Filter {
    Filter::new("Filter, or type provider/name", Some(OperatorAction::ChooseModel))
}

pub fn open(current: &ModelStatus, builtin: Option<&ModelStatus>) -> Overlay {
    let now = current
        .name
        .as_ref()
        .map_or_else(|| "Welcome to reyn.".to_owned(), |name| format!("Now: {name}"));
    let keys =
        "A provider is listed once its key is set, such as OPENAI_API_KEY. Your choice is saved.";
    let mut body = vec![Document::plain(now, BOLD), Document::plain(keys, PLAIN)];
    let mut items = Vec::new();
    if let Some(ModelStatus { download, languages, .. }) = builtin {
        body.push(about_builtin(languages));
        let detail = download.map_or_else(
            || "ready".to_owned(),
            |bytes| format!("downloads {}", DecimalBytes(bytes)),
        );
        items.push(Button {
            label: "built-in model".to_owned(),
            ..offer(ListEntry { name: "builtin".to_owned(), detail })
        });
    }
    let local = Button::new(None, "look for local servers…", OperatorAction::ListLocalModels);
    items.push(Button { detail: "Ollama, llama.cpp, LM Studio, vLLM".to_owned(), ..local });
    let controls = Controls::Menu(Menu { items, selected: Some(0), filter: Some(filter()) });
    Overlay { topic: Topic::Models, controls, ..Overlay::new("Choose a model", body, Vec::new()) }
}

/// A list that was not asked for leaves the selection where it is: `Enter` may be on its way.
pub fn add(picker: &mut Overlay, Listing { items, problems }: Listing, local: bool) {
    let Controls::Menu(menu) = &mut picker.controls else { return };
    let known = menu.items.len();
    let new: Vec<_> = items
        .into_iter()
        .filter(|new| menu.items.iter().all(|old| old.label != new.name))
        .collect();
    menu.items.extend(new.into_iter().map(offer));
    if local && menu.items.len() > known {
        (menu.selected, menu.filter, picker.error) = (Some(known), Some(filter()), None);
    } else if local {
        picker.error =
            Some("No local server offers another model. Start one, or use --api-base.".to_owned());
    } else {
        let problems =
            problems.into_iter().map(|problem| Document::plain(problem, DIM).marked("! ", DIM));
        picker.body.documents_mut().extend(problems);
    }
}

pub fn download(bytes: u64, languages: &str, waiting: &Command) -> Overlay {
    let size = format!("It downloads {} from Hugging Face, once.", DecimalBytes(bytes));
    let body = vec![Document::plain(size, BOLD), about_builtin(languages)];
    let buttons =
        vec![Button::new(KeyCode::Enter, "download", OperatorAction::Download(waiting.clone()))];
    Overlay {
        dismissal: OperatorAction::Unsent(waiting.clone()),
        ..Overlay::new("Use the built-in model?", body, buttons)
    }
}

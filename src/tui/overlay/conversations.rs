//! The picker of earlier conversations.

use super::{Button, Controls, Filter, Menu, Overlay};
use crate::deed::OperatorAction;
use crate::scene::Scene;
use reyn_core::state::Conversation;

pub fn picker(conversations: &[&Conversation], scene: &Scene) -> Overlay {
    let item = |Conversation { id, title, updated, .. }: &&Conversation| {
        let when =
            updated.to_zoned_datetime(scene.zone.clone()).strftime("%b %e %H:%M").to_string();
        let label = if title.is_empty() { "(no words)" } else { title };
        Button {
            detail: format!("{id}  {when}"),
            alias: id.to_string(),
            ..Button::new(None, label, OperatorAction::Resume(id.clone()))
        }
    };
    let filter = Filter::new("Filter by its first words", None);
    let items = conversations.iter().map(item).collect();
    let controls = Controls::Menu(Menu { items, selected: Some(0), filter: Some(filter) });
    Overlay { controls, ..Overlay::new("Resume a conversation", Vec::new(), Vec::new()) }
}

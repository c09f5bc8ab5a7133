//! Reads a response's events. Deltas are shown, and finished items are what is kept.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::api::{EventReader, items_of, refuse_strangers, text_of};
use crate::cost::Tokens;
use crate::fault::CallFault;
use crate::reply::Block;
use crate::reply::{PartialReply, json_size};

const SEALED: &str = "encrypted_content";

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each can hold with any of the others")]
pub struct Stream {
    /// The block of the message whose text has streamed, until that message is done.
    open_text: Option<usize>,
    has_text: bool,
    has_refused: bool,
    has_shown_reasoning: bool,
    has_kept_reasoning: bool,
}

impl EventReader for Stream {
    type Event = Value;

    fn push(&mut self, event: Value, draft: &mut PartialReply) -> Result<(), CallFault> {
        refuse_strangers(&event)?;
        let delta = text_of(&event["delta"]);
        match text_of(&event["type"]).trim_start_matches("response.") {
            "output_text.delta" => self.write(delta, draft),
            "refusal.delta" => self.refuse(delta, draft),
            "reasoning_summary_text.delta" | "reasoning_text.delta" => {
                self.has_shown_reasoning = true;
                draft.reason(delta.to_owned())
            }
            "reasoning_summary_part.added" if self.has_shown_reasoning => {
                draft.reason("\n\n".into())
            }
            "function_call_arguments.delta" => draft.grow(delta.len()),
            "output_item.done" => self.keep(&event["item"], draft),
            status @ ("completed" | "incomplete" | "failed") => {
                self.end(&event["response"], status, draft)
            }
            // A server that does not stream gives the response itself.
            "" if event["output"].is_array() => self.end(&event, "completed", draft),
            _ => Ok(()),
        }
    }
}

impl Stream {
    fn write(&mut self, piece: &str, draft: &mut PartialReply) -> Result<(), CallFault> {
        if self.open_text.is_none() && !piece.is_empty() {
            if std::mem::replace(&mut self.has_text, true) {
                draft.write("\n\n".into())?;
            }
            self.open_text = Some(draft.open_text()?);
        }
        draft.write(piece.to_owned())
    }

    fn refuse(&mut self, piece: &str, draft: &mut PartialReply) -> Result<(), CallFault> {
        self.has_text = true;
        self.has_refused = true;
        draft.refuse(piece.to_owned())
    }

    fn keep(&mut self, item: &Value, draft: &mut PartialReply) -> Result<(), CallFault> {
        match text_of(&item["type"]) {
            "message" => {
                let has_streamed_text = self.open_text.is_some();
                for part in items_of(&item["content"]) {
                    if !has_streamed_text {
                        self.write(text_of(&part["text"]), draft)?;
                    }
                    if part["type"] == "refusal" && !self.has_refused {
                        self.refuse(text_of(&part["refusal"]), draft)?;
                    }
                }
                let block = self.open_text.take().and_then(|at| draft.blocks.get_mut(at));
                if let Some(Block::Text { phase, .. }) = block {
                    *phase = item["phase"].as_str().map(str::to_owned);
                }
            }
            "function_call" => {
                let position =
                    draft.open_call(text_of(&item["call_id"]), text_of(&item["name"]))?;
                let arguments = match &item["arguments"] {
                    object @ Value::Object(_) => object.to_string(),
                    text => text_of(text).to_owned(),
                };
                draft.grow(arguments.len())?;
                draft.calls[position].arguments = arguments;
            }
            "reasoning" => {
                self.has_kept_reasoning = true;
                if !self.has_shown_reasoning {
                    let parts = items_of(&item["summary"]).iter().chain(items_of(&item["content"]));
                    draft.reason(parts.map(|part| text_of(&part["text"])).collect())?;
                }
                let item = json!({
                    "type": "reasoning",
                    "id": item["id"],
                    "summary": items_of(&item["summary"]),
                    SEALED: item[SEALED],
                });
                draft.grow(json_size(&item))?;
                draft.open(Block::Reasoning { item })?;
            }
            _ => {}
        }
        Ok(())
    }

    fn end(
        &mut self,
        response: &Value,
        status: &str,
        draft: &mut PartialReply,
    ) -> Result<(), CallFault> {
        draft.tokens = Tokens::of_responses(&response["usage"]);
        let said = [status, text_of(&response["status"])];
        if said.contains(&"failed") {
            return Err(CallFault::from_stream(&json!({"error": response["error"]}).to_string()));
        }
        // Some servers announce no items as they go.
        let (has_text, has_calls) = (self.has_text, !draft.calls.is_empty());
        let has_reasoning = self.has_kept_reasoning;
        let is_new = |item: &&Value| match text_of(&item["type"]) {
            "message" => !has_text,
            "function_call" => !has_calls,
            _ => !has_reasoning && !has_text && !has_calls,
        };
        for item in items_of(&response["output"]).iter().filter(is_new) {
            self.keep(item, draft)?;
        }
        complete_reasoning(items_of(&response["output"]), draft)?;
        draft.end(match text_of(&response["incomplete_details"]["reason"]) {
            _ if said.contains(&"cancelled") => "cancelled",
            _ if !said.contains(&"incomplete") => "stop",
            "content_filter" => "content_filter",
            _ => "incomplete",
        })
    }
}

/// LiteLLM gives an item's sealed content only at the end. An item that never gets any is dropped,
/// as the server would look for it among those that it has stored.
fn complete_reasoning(output: &[Value], draft: &mut PartialReply) -> Result<(), CallFault> {
    let is_sealed = |item: &Value| !text_of(&item[SEALED]).is_empty();
    let sealed: HashMap<_, _> =
        output.iter().filter(|it| is_sealed(it)).map(|it| (&it["id"], &it[SEALED])).collect();
    let mut added = 0;
    draft.blocks.retain_mut(|block| {
        let Block::Reasoning { item } = block else { return true };
        if let Some(&content) = sealed.get(&item["id"]).filter(|_| !is_sealed(item)) {
            added += text_of(content).len();
            item[SEALED] = content.clone();
        }
        is_sealed(item)
    });
    draft.grow(added)
}

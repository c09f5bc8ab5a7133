//! Reads a message's events.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::api::{EventReader, items_of, refuse_strangers, text_of};
use crate::cost::Tokens;
use crate::fault::CallFault;
use crate::reply::Block;
use crate::reply::{PartialReply, json_size};

#[derive(Default)]
pub struct Stream {
    /// By the server's index.
    open: HashMap<Option<u64>, Open>,
    usage: serde_json::Map<String, Value>,
}

/// With its position in the draft.
enum Open {
    Thinking(usize),
    Call { position: usize, has_streamed: bool },
}

impl EventReader for Stream {
    type Event = Value;

    fn push(&mut self, event: Value, draft: &mut PartialReply) -> Result<(), CallFault> {
        refuse_strangers(&event)?;
        let index = event["index"].as_u64();
        match text_of(&event["type"]) {
            "message_start" => self.count(&event["message"]["usage"], draft),
            "content_block_start" => self.start(index, &event["content_block"], draft)?,
            "content_block_delta" => self.add(index, &event["delta"], draft)?,
            "message_delta" => self.end(&event["delta"], &event["usage"], draft)?,
            // A server that does not stream gives the message itself.
            "message" => {
                for block in items_of(&event["content"]) {
                    self.start(None, block, draft)?;
                }
                self.end(&event, &event["usage"], draft)?;
            }
            _ => {}
        }
        Ok(())
    }
}

impl Stream {
    /// Later counts are totals, and may leave out what has not changed.
    fn count(&mut self, usage: &Value, draft: &mut PartialReply) {
        let fields = usage.as_object().into_iter().flatten().filter(|(_, count)| !count.is_null());
        self.usage.extend(fields.map(|(name, count)| (name.clone(), count.clone())));
        draft.tokens = Tokens::of_messages(&self.usage.clone().into());
    }

    fn end(
        &mut self,
        message: &Value,
        usage: &Value,
        draft: &mut PartialReply,
    ) -> Result<(), CallFault> {
        self.count(usage, draft);
        message["stop_reason"].as_str().map_or(Ok(()), |reason| draft.end(reason))
    }

    fn start(
        &mut self,
        index: Option<u64>,
        block: &Value,
        draft: &mut PartialReply,
    ) -> Result<(), CallFault> {
        self.open.remove(&index);
        match text_of(&block["type"]) {
            "text" => {
                draft.open_text()?;
                draft.write(text_of(&block["text"]).to_owned())?;
            }
            "thinking" => {
                let (thinking, signature) =
                    (text_of(&block["thinking"]), text_of(&block["signature"]));
                draft.grow(signature.len())?;
                draft.reason(thinking.to_owned())?;
                let item =
                    json!({"type": "thinking", "thinking": thinking, "signature": signature});
                self.open.insert(index, Open::Thinking(draft.open(Block::Reasoning { item })?));
            }
            "redacted_thinking" => {
                draft.grow(json_size(block))?;
                draft.open(Block::Reasoning { item: block.clone() })?;
            }
            "tool_use" => {
                let position = draft.open_call(text_of(&block["id"]), text_of(&block["name"]))?;
                if block["input"].is_object() {
                    draft.grow(json_size(&block["input"]))?;
                    draft.calls[position].arguments = block["input"].to_string();
                }
                self.open.insert(index, Open::Call { position, has_streamed: false });
            }
            _ => {}
        }
        Ok(())
    }

    fn add(
        &mut self,
        index: Option<u64>,
        delta: &Value,
        draft: &mut PartialReply,
    ) -> Result<(), CallFault> {
        match (text_of(&delta["type"]), self.open.get_mut(&index)) {
            ("text_delta", _) => draft.write(text_of(&delta["text"]).to_owned()),
            ("input_json_delta", Some(Open::Call { position, has_streamed })) => {
                let piece = text_of(&delta["partial_json"]);
                let arguments = &mut draft.calls[*position].arguments;
                if !piece.is_empty() && !std::mem::replace(has_streamed, true) {
                    arguments.clear();
                }
                arguments.push_str(piece);
                draft.grow(piece.len())
            }
            (kind @ ("thinking_delta" | "signature_delta"), open) => {
                let field = kind.trim_end_matches("_delta");
                let piece = text_of(&delta[field]);
                if let Some(Open::Thinking(position)) = open
                    && let Block::Reasoning { item } = &mut draft.blocks[*position]
                    && let Value::String(so_far) = &mut item[field]
                {
                    so_far.push_str(piece);
                }
                match field {
                    "thinking" => draft.reason(piece.to_owned()),
                    _ => draft.grow(piece.len()),
                }
            }
            _ => Ok(()),
        }
    }
}

//! A server that speaks all three APIs and refuses what their makers document as refused. It signs
//! its reasoning, and keeps a prompt cache by Anthropic's rules.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{Model, Reply, Request};

pub const APIS: [&str; 3] = ["chat", "responses", "messages"];
const LOOK_BACK: usize = 20;
const LEAST_CACHED: usize = 1024;

/// What the model says, in no API's format. It always reasons first.
#[derive(Debug, Clone, Default)]
pub struct Answer {
    text: String,
    calls: Vec<(String, Value)>,
    /// Sent as it is, in place of all else.
    instead: Option<Reply>,
}

impl Answer {
    pub fn text(text: &str) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn reading<T: AsRef<str>>(paths: impl IntoIterator<Item = T>) -> Self {
        let call = |path: T| ("read_file".into(), json!({"path": path.as_ref()}));
        Self { calls: paths.into_iter().map(call).collect(), ..Self::text("Let me look.") }
    }

    pub fn instead(reply: Reply) -> Self {
        Self { instead: Some(reply), ..Self::default() }
    }
}

pub struct Strict {
    pub model: Model,
    refusals: Arc<Mutex<Vec<String>>>,
}

impl Strict {
    pub fn start(script: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> Self {
        let refusals = Arc::<Mutex<Vec<_>>>::default();
        let (log, cache) = (Arc::clone(&refusals), Mutex::default());
        let model = Model::start(move |request| {
            let checked = match request.api() {
                "chat" => check_chat(request),
                "responses" => check_responses(request),
                _ => check_messages(request),
            };
            if let Err(problem) = checked {
                log.lock().unwrap().push(format!("{problem} in {}", request.body));
                return Reply::error(400, problem);
            }
            match (script(request), request.api()) {
                (Answer { instead: Some(reply), .. }, _) => reply,
                (answer, "chat") => chat(&answer),
                (answer, "responses") => responses(&answer, request),
                (answer, _) => messages(&answer, request, &mut cache.lock().unwrap()),
            }
        });
        Self { model: model.capable(), refusals }
    }

    #[track_caller]
    pub fn assert_refused_nothing(&self) {
        assert_eq!(*self.refusals.lock().unwrap(), [""; 0]);
    }
}

impl Request {
    pub fn api(&self) -> &str {
        match self.path.rsplit('/').next().unwrap() {
            "completions" => "chat",
            other => other,
        }
    }

    /// The results of tool calls, in any API's format.
    pub fn results(&self) -> Vec<&Value> {
        let (items, kind, field) = match self.api() {
            "chat" => (self.messages().iter().collect(), ("role", "tool"), "content"),
            "responses" => {
                (list(&self.body["input"]).collect(), ("type", "function_call_output"), "output")
            }
            _ => (content_blocks(&self.body), ("type", "tool_result"), "content"),
        };
        items.into_iter().filter(|item| item[kind.0] == kind.1).map(|item| &item[field]).collect()
    }
}

/// Exactly these events, each under the name of its type.
pub fn events(events: impl IntoIterator<Item = Value>) -> Reply {
    let add = |reply: Reply, event: Value| {
        reply.raw(format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()))
    };
    events.into_iter().fold(Reply::new().unfinished(), add)
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn content_blocks(body: &Value) -> Vec<&Value> {
    list(&body["messages"]).flat_map(|message| list(&message["content"])).collect()
}

fn demand(holds: bool, problem: &'static str) -> Result<(), &'static str> {
    holds.then_some(()).ok_or(problem)
}

/// Each call has an id of its own, and its result comes before anything else is said.
#[derive(Default)]
struct Calls<'a> {
    seen: HashSet<&'a Value>,
    open: Vec<&'a Value>,
}

impl<'a> Calls<'a> {
    fn call(&mut self, id: &'a Value, is_valid: impl Fn(&str) -> bool) -> Result<(), &'static str> {
        self.open.push(id);
        demand(id.as_str().is_some_and(is_valid), "an id is not valid")?;
        demand(self.seen.insert(id), "ids must be unique")
    }

    fn result(&mut self, id: &Value) -> Result<(), &'static str> {
        let position =
            self.open.iter().position(|open| *open == id).ok_or("a result has no call")?;
        self.open.remove(position);
        Ok(())
    }

    fn settled(&self) -> Result<(), &'static str> {
        demand(self.open.is_empty(), "a call has no result")
    }
}

fn check_chat(request: &Request) -> Result<(), &'static str> {
    let known = ["role", "content", "tool_calls", "tool_call_id", "reasoning_content"];
    let mut calls = Calls::default();
    for message in request.messages() {
        let mut fields = message.as_object().unwrap().keys();
        demand(fields.all(|field| known.contains(&field.as_str())), "an unknown field")?;
        if message["role"] == "tool" {
            let is_text = list(&message["content"]).all(|part| part["type"] == "text");
            demand(is_text, "a tool's message holds only text")?;
            calls.result(&message["tool_call_id"])?;
        } else {
            calls.settled()?;
        }
        list(&message["tool_calls"])
            .try_for_each(|it| calls.call(&it["id"], |id| id.len() <= 40))?;
    }
    calls.settled()
}

fn check_responses(request: &Request) -> Result<(), &'static str> {
    let body = &request.body;
    demand(body["store"] == false, "it would be stored")?;
    demand(list(&body["tools"]).all(|tool| tool["strict"] == false), "all arguments are required")?;
    let mut calls = Calls::default();
    for item in list(&body["input"]) {
        if item["type"] == "reasoning" {
            demand(item["encrypted_content"] == sealed(request), "invalid_encrypted_content")?;
            continue;
        }
        demand(item["id"].is_null(), "Item with id not found")?;
        match item["type"].as_str() {
            Some("function_call") => calls.call(&item["call_id"], |id| id.len() <= 64)?,
            Some("function_call_output") => calls.result(&item["call_id"])?,
            _ => calls.settled()?,
        }
    }
    calls.settled()
}

fn check_messages(request: &Request) -> Result<(), &'static str> {
    let (body, messages) = (&request.body, request.messages());
    demand(request.header("anthropic-version") == Some("2023-06-01"), "no version")?;
    demand(body["max_tokens"].is_u64(), "max_tokens is required")?;
    demand(messages.len() % 2 == 1, "the user must speak last")?;
    let prompt = prompt(body);
    demand(prompt.iter().filter(|block| block.is_marked).count() <= 4, "over 4 cache marks")?;
    demand(
        !body["output_config"].to_string().contains("\"maxItems\""),
        "maxItems is not supported",
    )?;

    let is_plain = |id: &str| id.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    let (mut calls, mut before) = (Calls::default(), prompt.len() - content_blocks(body).len());
    for (message, role) in messages.iter().zip(["user", "assistant"].iter().cycle()) {
        demand(message["role"] == *role, "roles must alternate")?;
        for block in list(&message["content"]) {
            match block["type"].as_str().unwrap() {
                "thinking" => demand(
                    block["signature"] == signature(request, &prompt[..before]),
                    "The block is bound to a different conversation",
                )?,
                "tool_use" => {
                    demand(body["tools"].is_array(), "must define `tools`")?;
                    calls.call(&block["id"], is_plain)?;
                }
                "tool_result" => calls.result(&block["tool_use_id"])?,
                _ => {
                    demand(block["text"].as_str().is_none_or(|it| !it.trim().is_empty()), "blank")?;
                    calls.settled()?;
                }
            }
        }
        before += list(&message["content"]).count();
    }
    calls.settled()
}

/// One block of a prompt to the Messages API, with the hash and size of all up to its end.
struct Prefix {
    hash: u64,
    tokens: usize,
    is_marked: bool,
}

fn prompt(body: &Value) -> Vec<Prefix> {
    let (mut hasher, mut tokens) = (DefaultHasher::new(), 0);
    let prefix = |block: &Value| {
        let mut block = block.as_object().unwrap().clone();
        let is_marked = block.shift_remove("cache_control").is_some();
        let text = Value::from(block).to_string();
        text.hash(&mut hasher);
        tokens += text.len().div_ceil(4);
        Prefix { hash: hasher.finish(), tokens, is_marked }
    };
    list(&body["tools"])
        .chain(list(&body["system"]))
        .chain(content_blocks(body))
        .map(prefix)
        .collect()
}

fn signature(request: &Request, before: &[Prefix]) -> String {
    format!("{}-{:x}", request.model(), before.last().unwrap().hash)
}

fn sealed(request: &Request) -> String {
    format!("sealed-by-{}", request.model())
}

fn cached_usage(prompt: &[Prefix], cache: &mut HashSet<u64>) -> Value {
    let marks = || (0..prompt.len()).filter(|&at| prompt[at].is_marked);
    let within_reach = marks().flat_map(|at| &prompt[(at + 1).saturating_sub(LOOK_BACK)..=at]);
    let read = within_reach.filter(|it| cache.contains(&it.hash)).map(|it| it.tokens).max();
    let (read, mut kept) = (read.unwrap_or(0), 0);
    for prefix in marks().map(|at| &prompt[at]).filter(|prefix| prefix.tokens >= LEAST_CACHED) {
        cache.insert(prefix.hash);
        kept = prefix.tokens;
    }
    json!({
        "input_tokens": prompt.last().unwrap().tokens - kept.max(read),
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": kept.saturating_sub(read),
        "output_tokens": 1,
    })
}

/// Its ids repeat in every reply, and no other API takes them.
fn chat(answer: &Answer) -> Reply {
    let call = |reply: Reply, (index, (name, arguments)): (usize, &(String, Value))| {
        let function = json!({"name": name, "arguments": arguments.to_string()});
        let call = json!({"index": index, "id": format!("functions.{name}:{index}"), "function": function});
        reply.delta(&json!({"tool_calls": [call]}))
    };
    let reply = Reply::new().reasoning("thought in chat").more(&answer.text);
    answer.calls.iter().enumerate().fold(reply, call)
}

/// Its ids are too long for chat completions.
fn responses(answer: &Answer, request: &Request) -> Reply {
    let thought = "thought in responses";
    let done = |item| json!({"type": "response.output_item.done", "item": item});
    let mut all = vec![
        json!({"type": "response.output_item.added", "item": {"type": "reasoning", "id": "rs_1"}}),
        json!({"type": "response.reasoning_summary_text.delta", "delta": thought}),
        done(json!({
            "type": "reasoning", "id": "rs_1", "encrypted_content": sealed(request),
            "summary": [{"type": "summary_text", "text": thought}],
        })),
        json!({"type": "response.output_text.delta", "delta": answer.text}),
        done(json!({
            "type": "message", "id": "msg_1", "role": "assistant",
            "phase": if answer.calls.is_empty() { "final_answer" } else { "commentary" },
            "content": [{"type": "output_text", "text": answer.text}],
        })),
    ];
    for (index, (name, arguments)) in answer.calls.iter().enumerate() {
        all.push(done(json!({
            "type": "function_call", "id": "fc_1", "name": name, "arguments": arguments.to_string(),
            "call_id": format!("call_{:025}{index:025}", request.index),
        })));
    }
    let usage = json!({"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 900}, "output_tokens": 5});
    all.push(json!({"type": "response.completed", "response": {"usage": usage}}));
    events(all)
}

fn messages(answer: &Answer, request: &Request, cache: &mut HashSet<u64>) -> Reply {
    let prompt = prompt(&request.body);
    let thinking = vec![
        json!({"type": "thinking_delta", "thinking": "thought in messages"}),
        json!({"type": "signature_delta", "signature": signature(request, &prompt)}),
    ];
    let mut blocks = vec![
        (json!({"type": "thinking", "thinking": "", "signature": ""}), thinking),
        (
            json!({"type": "text", "text": ""}),
            vec![json!({"type": "text_delta", "text": answer.text})],
        ),
    ];
    for (index, (name, arguments)) in answer.calls.iter().enumerate() {
        let id = format!("toolu_{}_{index}", request.index);
        let pieces = ["", "{", &arguments.to_string()[1..]]
            .map(|piece| json!({"type": "input_json_delta", "partial_json": piece}));
        blocks.push((
            json!({"type": "tool_use", "id": id, "name": name, "input": {}}),
            pieces.into(),
        ));
    }
    let mut all =
        vec![json!({"type": "message_start", "message": {"usage": cached_usage(&prompt, cache)}})];
    for (index, (block, deltas)) in blocks.into_iter().enumerate() {
        all.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        let delta = |delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
        all.extend(deltas.into_iter().map(delta));
        all.extend([
            json!({"type": "content_block_stop", "index": index}),
            json!({"type": "ping"}),
        ]);
    }
    let reason = if answer.calls.is_empty() { "end_turn" } else { "tool_use" };
    let usage = json!({"output_tokens": 5, "input_tokens": null});
    all.push(json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}));
    all.push(json!({"type": "message_stop"}));
    events(all)
}

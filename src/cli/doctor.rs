//! `reyn doctor`: reads the configuration, then asks each model for what reyn needs of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde::Serialize;
use serde_json::{Value, json};

use super::{Failure, Output};
use reyn_exec::{Bubblewrap, landlock};
use reyn_host::config::{CLASSES, Config};
use reyn_llm::{LlmError, Message, Models, ReplySchema, Request, Structure, api_title};
use reyn_protocol::{Live, ModelReply, Sink, ToolSpec, text};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Ok,
    Warning,
    Failed,
}

type Finding = (Status, String);

struct Report {
    output: Output,
    failures: usize,
}

impl Report {
    fn add(
        &mut self,
        check: &str,
        model: Option<&str>,
        (status, detail): Finding,
    ) -> Result<(), Failure> {
        self.failures += usize::from(status == Status::Failed);
        let mark = match status {
            Status::Ok => '✓',
            Status::Warning => '!',
            Status::Failed => '✗',
        };
        let item = json!({"check": check, "model": model, "status": status, "detail": detail});
        Ok(self.output.item(&item, &format!("{mark} {check:<13}  {detail}"))?)
    }
}

pub async fn run(mut config: Config, output: Output) -> Result<(), Failure> {
    // A fault should show at once, not after it has been waited out.
    config.settings.limits.llm.max_retries = Some(0);
    // Each model has to answer for itself, and a fallback is checked as one more.
    let fallbacks = config.settings.models.values_mut().filter_map(|it| it.fallback.take());
    let fallbacks: Vec<_> = fallbacks.collect();
    let config = Arc::new(config);
    let mut report = Report { output, failures: 0 };
    for finding in configuration(&config) {
        report.add("configuration", None, finding)?;
    }
    report.add("sandbox", None, sandbox(&config).await)?;
    let models = Models::new(&config, &Arc::default());
    for classes in classes_by_model(&config, &fallbacks, &models) {
        Patient { models: &models, classes }.examine(&mut report).await?;
    }
    match report.failures {
        0 => Ok(()),
        1 => Err(Failure::Failed("1 check failed".into())),
        count => Err(Failure::Failed(format!("{count} checks failed"))),
    }
}

fn configuration(config: &Config) -> Vec<Finding> {
    let files =
        config.files.iter().filter(|file| file.is_file()).map(|file| file.to_string_lossy());
    let summary =
        format!("project {}; files: {}", config.project.root().display(), text::list(files));
    let withheld = config.withheld.iter().map(|line| format!("ignored until --trust: {line}"));
    let warnings =
        config.warnings.iter().cloned().chain(withheld).map(|line| (Status::Warning, line));
    [(Status::Ok, summary)].into_iter().chain(warnings).collect()
}

async fn sandbox(config: &Config) -> Finding {
    let approved = if landlock::is_enforced() { "Landlock confines" } else { "nothing confines" };
    let (status, unasked) = match Bubblewrap::find(config).await {
        Ok(_) => (Status::Ok, "bubblewrap works, so sandboxed commands run unasked".to_owned()),
        Err(cause) => (Status::Warning, format!("{cause}, so commands ask even with --auto")),
    };
    (status, format!("{unasked}; {approved} approved commands"))
}

/// Classes that share a model are checked once, as each check costs tokens.
fn classes_by_model<'a>(
    config: &'a Config,
    fallbacks: &'a [String],
    models: &Models,
) -> Vec<Vec<&'a str>> {
    let settings = &config.settings;
    let entry =
        |class: &str| settings.models.get(class).or_else(|| settings.models.get("standard"));
    let same = |a, b| models.name(Some(a)) == models.name(Some(b)) && entry(a) == entry(b);
    let stays = |name: &str| {
        let mut naming = settings
            .models
            .values()
            .filter(|it| it.fallback.as_deref().map(str::trim) == Some(name));
        naming.all(|own| models.stays_on_server(own, name))
    };
    let names = [settings.model.as_str()]
        .into_iter()
        .chain(CLASSES)
        .chain(settings.models.keys().map(String::as_str))
        .chain(fallbacks.iter().map(|name| name.trim()).filter(|name| !stays(name)));
    let mut groups: Vec<Vec<&str>> = Vec::new();
    for name in names {
        match groups.iter_mut().find(|group| same(group[0], name)) {
            Some(group) if group.contains(&name) => {}
            Some(group) => group.push(name),
            None => groups.push(vec![name]),
        }
    }
    groups
}

struct Patient<'a> {
    models: &'a Models,
    classes: Vec<&'a str>,
}

impl Patient<'_> {
    async fn examine(&self, report: &mut Report) -> Result<(), Failure> {
        let class = Some(self.classes[0]);
        let name = self.models.name(class);
        let mut add = |check, finding| report.add(check, Some(&name), finding);
        let title =
            format!("{name} ({})", text::list(self.classes.iter().filter(|class| **class != name)));
        if let Err(problem) = self.models.check(self.classes[0]) {
            return add("model", (Status::Failed, format!("{title}: {problem}")));
        }
        let address = self.models.address(class);
        let place =
            address.as_ref().map_or("in this process".into(), |address| format!("at {address}"));
        add("model", (Status::Ok, format!("{title} {place}")))?;
        if let (None, Some(bytes)) = (&address, self.models.pending_download(true)) {
            let detail =
                format!("not checked: its first use downloads {:.1} GB", bytes as f64 / 1e9);
            return add("download", (Status::Warning, detail));
        }

        let (reply, pieces) = match self.count_to_ten().await {
            Ok(answer) => answer,
            Err(error) => {
                let others = self.models.neighbours(class).await.filter(|all| !all.contains(&name));
                let hint = others.map(|all| format!("; the server lists {}", text::list(all)));
                return add(
                    "connection",
                    (Status::Failed, format!("{error}{}", hint.unwrap_or_default())),
                );
            }
        };
        let through =
            reply.api.map(|api| format!(" through {}", api_title(api))).unwrap_or_default();
        let cost =
            reply.usage.price().map_or("no price is known".into(), |it| format!("it cost {it}"));
        let answered =
            format!("answered{through} in {}; {cost}", text::duration(reply.duration_ms));
        add("connection", (Status::Ok, answered))?;
        add("streaming", streaming(pieces))?;
        add("schema", self.schema().await.unwrap_or_else(|error| failed(&error)))?;
        add("tools", self.tools().await.unwrap_or_else(|error| failed(&error)))?;
        add("context", context(self.models.context(class)))
    }

    fn request(&self, prompt: &str) -> Request {
        let messages = vec![Message::User(prompt.into())];
        Request { model: Some(self.classes[0].into()), messages, ..Request::default() }
    }

    async fn ask(&self, request: &Request) -> Result<ModelReply, LlmError> {
        self.models.complete(request, &(Arc::new(drop) as Sink)).await
    }

    /// The reply, and the number of pieces that it came in.
    async fn count_to_ten(&self) -> Result<(ModelReply, usize), LlmError> {
        let pieces = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&pieces);
        let sink: Sink = Arc::new(move |live| {
            if matches!(live, Live::Text(_) | Live::Reasoning(_)) {
                counter.fetch_add(1, Ordering::Relaxed);
            }
        });
        let request = self.request("Count from one to ten in words, on one line.");
        Ok((self.models.complete(&request, &sink).await?, pieces.load(Ordering::Relaxed)))
    }

    async fn schema(&self) -> Result<Finding, LlmError> {
        let schema = Some(ReplySchema { name: "doctor", schema: one_string("city") });
        let request = Request { schema, ..self.request("What is the capital of France?") };
        let fits = |reply: &ModelReply| has_string(&reply.text, "city");
        let at_once = fits(&self.ask(&request).await?);
        // After a miss, the prompt shows the schema too.
        if !at_once {
            let reply = self.ask(&request).await?;
            if !fits(&reply) {
                let got = text::one_line(&reply.text, 60);
                return Ok((
                    Status::Failed,
                    format!("asked for JSON, it wrote {got:?}; routing needs another model"),
                ));
            }
        }
        Ok(match self.models.structure(request.model.as_deref()) {
            Structure::Schema if at_once => (Status::Ok, "follows a JSON schema".into()),
            Structure::JsonMode => {
                (Status::Warning, "takes no schema, so JSON mode is used".into())
            }
            _ => (Status::Warning, "enforces no schema, so the prompt asks for JSON".into()),
        })
    }

    /// A whole round, since it is the second request that must carry signatures back.
    async fn tools(&self) -> Result<Finding, LlmError> {
        let tool = ToolSpec {
            name: "get_weather".into(),
            description: "Gives the current weather in a city.".into(),
            parameters: one_string("city"),
        };
        let mut request = Request {
            tools: vec![tool],
            asks_for_first_call: true,
            ..self.request("Use get_weather for Paris.")
        };
        let reply = self.ask(&request).await?;
        let calls = reply.tool_calls.clone();
        if !calls
            .iter()
            .any(|call| call.name == "get_weather" && has_string(&call.arguments, "city"))
        {
            let detail = "it did not call the tool that it was told to; steps with tools may fail";
            return Ok((Status::Warning, detail.into()));
        }
        request.messages.push(Message::Assistant(reply.into()));
        let results = calls
            .into_iter()
            .map(|call| Message::Tool { call_id: call.id, output: "Sunny".into() });
        request.messages.extend(results);
        request.asks_for_first_call = false;
        self.ask(&request).await?;
        Ok((Status::Ok, "calls a tool and takes its result".into()))
    }
}

fn streaming(pieces: usize) -> Finding {
    match pieces {
        0 => (Status::Failed, "the reply was empty".into()),
        1 => (
            Status::Warning,
            "the reply came in one piece, so text will show only when complete".into(),
        ),
        _ => (Status::Ok, format!("the reply came in {pieces} pieces")),
    }
}

fn context(tokens: usize) -> Finding {
    if tokens < 8192 {
        let advice =
            "long prompts will be shortened; raise it on the server, and in context if that is set";
        return (Status::Warning, format!("only {tokens} tokens: {advice}"));
    }
    (Status::Ok, format!("prompts are fitted to {tokens} tokens"))
}

fn failed(error: &LlmError) -> Finding {
    (Status::Failed, error.to_string())
}

fn one_string(field: &str) -> Value {
    json!({
        "type": "object",
        "properties": {field: {"type": "string"}},
        "required": [field],
        "additionalProperties": false,
    })
}

fn has_string(json: &str, field: &str) -> bool {
    serde_json::from_str::<Value>(json).is_ok_and(|value| value[field].is_string())
}

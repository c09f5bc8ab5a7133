//! The ways in which providers' streams differ from OpenAI's.

use serde_json::{Value, json};

use super::{
    assert_has, call, configured, delta, finish, first, output, play, reading, run_plan,
    step_error, with_plan,
};
use crate::support::{Gate, Model, Project, Reply};

fn text(text: &str) -> Value {
    delta(&json!({"content": text}))
}

fn usage(input: u64, output: u64) -> Value {
    json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output})
}

/// The record of a reply that must be taken at the first attempt, and must say `Hello`.
#[track_caller]
fn hello(reply: Reply) -> Value {
    let (model, run) = play([reply]);
    let run = run.success();
    assert_eq!((output(&run).as_str(), model.requests().len()), ("Hello", 1));
    first(&run, "llm_called")
}

fn tokens(record: &Value) -> (u64, u64) {
    (record["input_tokens"].as_u64().unwrap(), record["output_tokens"].as_u64().unwrap())
}

/// Checks that the chunks read `a.txt` and then `b.txt`, and gives the ids of the two calls.
#[track_caller]
fn reads_both(chunks: impl IntoIterator<Item = Value>) -> Vec<String> {
    let (model, run) = play([Reply::chunks(chunks), Reply::text("done")]);
    run.success();
    let second = &model.requests()[1];
    let [.., assistant, a, b] = second.messages() else { panic!("{second:?}") };
    assert_has(a["content"].as_str().unwrap(), "alpha");
    assert_has(b["content"].as_str().unwrap(), "beta");
    let calls = assistant["tool_calls"].as_array().unwrap();
    let ids: Vec<_> = calls.iter().map(|call| call["id"].as_str().unwrap().to_owned()).collect();
    assert_eq!(json!(ids), json!([a["tool_call_id"], b["tool_call_id"]]));
    ids
}

#[track_caller]
fn is_retried_and_never_stored(broken: Reply) {
    let model = Model::replies([broken, Reply::text("whole")]);
    let project = with_plan(Project::new(&model));
    project.config("limits: {llm: {timeout: 2}}");
    let run = run_plan(&project).success();
    assert_eq!(output(&run), "whole");
    assert_eq!(run.events("llm_called").len(), 1);
    assert!(!json!(project.events()).to_string().contains("partial"));
}

#[test]
fn openai_usage_comes_in_a_last_chunk_without_choices() {
    let last = json!({"choices": [], "usage": usage(31, 7)});
    let record = hello(Reply::chunks([text("Hel"), text("lo"), finish("stop"), last]));
    assert_eq!(tokens(&record), (31, 7));
}

#[test]
fn a_finished_reply_that_loses_its_usage_is_kept_with_an_estimate() {
    let finished = Reply::text("Hello").chunk(&finish("stop"));
    for reply in [finished.clone().cut(), finished.stall()] {
        let (input, output) = tokens(&hello(reply));
        assert!(input > 10 && output == 2, "{input} {output}");
    }
}

#[test]
fn azure_sends_empty_chunks_and_choices_without_a_delta() {
    let opening =
        json!({"id": "", "model": "", "object": "", "choices": [], "prompt_filter_results": []});
    let filter =
        json!({"choices": [{"index": 0, "finish_reason": null, "content_filter_results": {}}]});
    hello(Reply::chunks([
        opening,
        text("Hel"),
        filter.clone(),
        text("lo"),
        finish("stop"),
        filter,
    ]));
}

#[test]
fn openai_calls_interleave_by_index() {
    let start = |index, id| {
        call(&json!({"index": index, "id": id, "function": {"name": "read_file", "arguments": ""}}))
    };
    let piece = |index, text| call(&json!({"index": index, "function": {"arguments": text}}));
    let ids = reads_both([
        start(0, "x"),
        start(1, "y"),
        piece(0, r#"{"path":"#),
        piece(1, r#"{"path":"b.txt"}"#),
        piece(0, r#""a.txt"}"#),
        finish("tool_calls"),
    ]);
    assert_eq!(ids, ["x", "y"]);
}

#[test]
fn gemini_calls_have_no_index_or_id_and_end_with_stop() {
    let whole = |path| call(&json!({"id": "", "function": reading(path)}));
    let ids = reads_both([whole("a.txt"), whole("b.txt"), finish("stop")]);
    assert!(!ids[0].is_empty() && ids[0] != ids[1], "{ids:?}");
}

#[test]
fn ollama_gemini_and_litellm_calls_may_all_have_index_zero() {
    let whole = |id, path| call(&json!({"index": 0, "id": id, "function": reading(path)}));
    assert_eq!(reads_both([whole("x", "a.txt"), whole("y", "b.txt"), finish("stop")]), ["x", "y"]);
}

#[test]
fn openrouter_continues_a_call_with_neither_index_nor_id() {
    let start =
        |id| call(&json!({"id": id, "function": {"name": "read_file", "arguments": "{\"path\":"}}));
    let rest = |text| call(&json!({"id": null, "function": {"arguments": text}}));
    reads_both([
        start("x"),
        rest("\"a.txt\"}"),
        start("y"),
        rest("\"b.txt\"}"),
        finish("tool_calls"),
    ]);
}

#[test]
fn llama_cpp_arguments_may_be_an_object() {
    let whole = |index, path| {
        call(
            &json!({"index": index, "function": {"name": "read_file", "arguments": {"path": path}}}),
        )
    };
    reads_both([whole(0, "a.txt"), whole(1, "b.txt"), finish("tool_calls")]);
}

#[test]
fn a_call_cut_off_by_the_token_limit_never_runs() {
    let whole = call(&json!({"index": 0, "id": "x", "function": reading("a.txt")}));
    let (_, run) = play([Reply::chunks([whole, finish("length"), finish("stop")])]);
    let run = run.exits(1);
    assert_eq!(first(&run, "llm_called")["finish"], "length");
    assert!(run.events("tool_completed").is_empty());
}

#[test]
fn gemini_usage_repeats_and_counts_thinking_only_in_the_total() {
    let counted = |text, output: u64| {
        let usage =
            json!({"prompt_tokens": 20, "completion_tokens": output, "total_tokens": 120 + output});
        json!({"choices": [{"delta": {"content": text}}], "usage": usage})
    };
    let record = hello(Reply::chunks([counted("Hel", 1), counted("lo", 2), finish("stop")]));
    assert_eq!(tokens(&record), (20, 102));
}

#[test]
fn groq_usage_is_in_a_field_of_its_own() {
    let mut last = finish("stop");
    last["x_groq"] = json!({"id": "req", "usage": usage(12, 3)});
    last["service_tier"] = "on_demand".into();
    assert_eq!(tokens(&hello(Reply::chunks([text("Hello"), last]))), (12, 3));
}

#[test]
fn reasoning_is_kept_apart_from_the_answer_under_either_name() {
    // Ollama, vLLM, LM Studio, Groq and OpenRouter; then DeepSeek, llama.cpp and LiteLLM.
    for field in ["reasoning", "reasoning_content"] {
        let thought = |text| delta(&json!({field: text, "content": null}));
        let record = hello(Reply::chunks([
            thought("Let me "),
            thought("see"),
            text("Hello"),
            finish("stop"),
        ]));
        assert_eq!(record["reasoning"], "Let me see");
    }
}

#[test]
fn llama_cpp_and_groq_may_leave_think_tags_in_the_content() {
    let record = hello(Reply::text("<thi").more("nk>Hmm</th").more("ink>\n\nHello"));
    assert_eq!(record["reasoning"], "Hmm");
}

#[test]
fn lm_studio_returns_a_call_that_it_cannot_parse_as_plain_text() {
    let unparsed = r#"<tool_call>["name": "read_file"]</tool_call>"#;
    let run = play([Reply::text(unparsed)]).1.success();
    assert_eq!(output(&run), unparsed);
    assert!(run.events("tool_started").is_empty());
}

#[test]
fn comments_pings_and_empty_events_are_skipped() {
    let noise = ": OPENROUTER PROCESSING\n\n: keep-alive\n\ndata:\n\nevent: ping\ndata: {\"type\":\"ping\"}\n\n";
    hello(Reply::new().raw(noise).more("Hel").raw(noise).more("lo"));
}

#[test]
fn an_empty_finish_reason_finishes_nothing() {
    let piece = |text| json!({"choices": [{"delta": {"content": text}, "finish_reason": ""}]});
    hello(Reply::chunks([piece("Hel"), piece("lo"), finish("stop")]));
    is_retried_and_never_stored(Reply::chunks([piece("partial")]));
}

#[test]
fn a_byte_order_mark_crlf_and_a_missing_last_blank_line_change_nothing() {
    let body = format!("\u{feff}data:{}\r\n\r\ndata: {}", text("Hello"), finish("stop"));
    hello(body.bytes().fold(Reply::new(), |reply, byte| reply.raw([byte])).unfinished());
}

#[test]
fn lines_may_end_in_any_of_three_ways_also_inside_an_event() {
    for end in ["\r", "\n", "\r\n"] {
        let event = |chunk: Value| {
            format!("{chunk:#}")
                .lines()
                .flat_map(|line| ["data: ", line, end])
                .chain([end])
                .collect::<String>()
        };
        // The stream stays open, so only the line ends can show that an event is whole.
        let body = event(text("Hello")) + &event(finish("stop")) + "data: [DONE]" + end;
        hello(body.bytes().fold(Reply::new(), |reply, byte| reply.raw([byte])).stall());
    }
}

#[test]
fn keep_alives_stretch_the_timeout_but_not_for_ever() {
    let gates: Vec<_> = (0..40).map(|_| Gate::new()).collect();
    let alive = |count: usize| {
        gates[..count]
            .iter()
            .fold(Reply::new(), |reply, gate| reply.raw(": thinking\n\n").wait(gate))
    };
    let (thinks, hangs) =
        (Model::replies([alive(12).more("Hello")]), Model::replies([alive(40).stall()]));
    let start = |model| {
        let project = with_plan(Project::new(model));
        project.config("limits: {llm: {timeout: 2, max_retries: 0}}");
        (project.spawn(&["plan", "run", "plan.yaml", "--json"]), project)
    };
    let [(thinking, _kept), (hanging, _kept_too)] = [&thinks, &hangs].map(start);
    thinks.wait_for_requests(1);
    hangs.wait_for_requests(1);
    for gate in &gates {
        std::thread::sleep(std::time::Duration::from_millis(300));
        gate.open();
    }
    assert_eq!(output(&thinking.wait().success()), "Hello");
    assert_has(&step_error(&hanging.wait().exits(1)), "only keep-alives");
}

#[test]
fn a_server_that_does_not_stream_is_understood() {
    let choice = json!({"index": 0, "message": {"role": "assistant", "content": "Hello"}, "finish_reason": "stop"});
    let body = json!({"choices": [choice], "usage": usage(4, 2)});
    assert_eq!(tokens(&hello(Reply::http(200, format!("\n\n{body:#}")))), (4, 2));
}

#[test]
fn a_cut_stream_is_retried() {
    is_retried_and_never_stored(Reply::text("partial").cut());
    is_retried_and_never_stored(Reply::text("partial").raw("data: {\"choi").unfinished());
}

#[test]
fn a_stream_that_only_keeps_alive_is_retried() {
    is_retried_and_never_stored(Reply::text("partial").raw(": keep-alive\n\n").stall());
}

#[test]
fn ollama_ends_a_failed_stream_with_an_empty_chunk() {
    is_retried_and_never_stored(Reply::text("partial").more("").unfinished());
}

#[test]
fn openrouter_reports_failure_under_a_200() {
    for code in [json!(502), json!("server_error")] {
        let mut failure = finish("error");
        failure["error"] = json!({"code": code, "message": "Provider disconnected"});
        is_retried_and_never_stored(Reply::chunks([text("partial"), failure]));
    }
    let body = json!({"error": {"code": 502, "message": "Provider disconnected"}});
    is_retried_and_never_stored(Reply::http(200, body.to_string()));
}

#[test]
fn deepseek_gives_up_with_finish_reasons_of_its_own() {
    for reason in ["insufficient_system_resource", "aborted"] {
        is_retried_and_never_stored(Reply::text("partial").finish(reason));
    }
}

#[test]
fn groq_stops_early_with_an_error_in_its_own_field() {
    let mut last = finish("stop");
    last["x_groq"] = json!({"error": "over_capacity"});
    is_retried_and_never_stored(Reply::chunks([text("partial"), last]));
}

#[test]
fn a_reply_over_the_limit_is_refused_at_once() {
    let mib = "x".repeat(1 << 20);
    let in_pieces = (0..33).fold(Reply::new(), |reply, _| reply.more(&mib));
    let in_one_endless_line =
        (0..66).fold(Reply::new().raw("data: "), |reply, _| reply.raw(mib.clone()));
    for reply in [in_pieces, in_one_endless_line] {
        let (model, run) = play([reply.stall()]);
        assert_has(&step_error(&run.exits(1)), "32 MiB");
        assert_eq!(model.requests().len(), 1);
    }
}

#[test]
fn calls_in_a_row_share_connections() {
    let model = Model::always("fine");
    let project = configured(&model, "models: {standard: {model: m, api_base: URL}}");
    let step = |n: usize| json!({"id": format!("s{n}"), "description": "Go on", "depends_on": [format!("s{}", n - 1)]});
    let steps: Vec<_> = [json!({"id": "s0", "description": "Start"})]
        .into_iter()
        .chain((1..30).map(step))
        .collect();
    project.write("plan.yaml", json!({"goal": "A chain", "steps": steps}).to_string());
    run_plan(&project).success();
    assert_eq!(model.requests().len(), 30);
    assert!(model.connections() < 10, "{} connections", model.connections());
}

/// A chunk in which `HIGH` and `LOW` stand for the escapes of the two halves of 😀.
fn halved(reply: Reply, chunk: &Value) -> Reply {
    let chunk = chunk.to_string().replace("HIGH", r"\ud83d").replace("LOW", r"\uDE00");
    reply.raw(format!("data: {chunk}\n\n"))
}

#[test]
fn an_emoji_that_is_cut_between_two_chunks_is_whole() {
    let arguments = |piece: &str| call(&json!({"index": 0, "function": {"arguments": piece}}));
    let chunks = [
        delta(&json!({"reasoning_content": "hm HIGH"})),
        delta(&json!({"reasoning_content": "LOW."})),
        text("so HIGH"),
        text(""),
        text(r"LOW, HIGHLOW and \ud83d"),
        call(&json!({"index": 0, "id": "c", "function": {"name": "read_file"}})),
        arguments(r#"{"path":"HIGH"#),
        arguments(r#"LOW.txt"}"#),
    ];
    let model = Model::replies([chunks.iter().fold(Reply::new(), halved), Reply::text("done")]);
    let project = with_plan(Project::new(&model));
    project.write("😀.txt", "a smile");
    let record = first(&run_plan(&project).success(), "llm_called");
    assert_eq!(record["reasoning"], "hm 😀.");
    assert_eq!(record["text"], r"so 😀, 😀 and \ud83d");
    let requests = model.requests();
    assert_eq!(requests.len(), 2);
    assert_has(requests[1].tool_results()[0], "a smile");
}

#[test]
fn half_an_emoji_does_not_fail_a_reply() {
    let chunks = [text("LOW a HIGH b HIGH"), text(" c HIGH")];
    let (model, run) = play([chunks.iter().fold(Reply::new(), halved)]);
    assert_eq!(output(&run.success()), "\u{fffd} a \u{fffd} b \u{fffd} c \u{fffd}");
    assert_eq!(model.requests().len(), 1);
}

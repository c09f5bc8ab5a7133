//! A prompt that nears the end of its context.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;
use crate::support::wait_until;

const CONTEXT: usize = 32_000;

fn is_summary(request: &Request) -> bool {
    request.user().contains("Messages to summarise:")
}

fn tokens(request: &Request) -> usize {
    request.body.to_string().len() / 4
}

/// As a server does that counts four bytes to a token, and refuses what does not fit.
fn counting(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Model {
    capable(move |request| match tokens(request) {
        count @ ..=CONTEXT => script(request).usage(count as u64, 50),
        _ => Reply::error(418, "too long"),
    })
}

fn project(model: &Model, more: &str) -> Project {
    let project = Project::new(model);
    project.config(&format!("{ALLOW_ALL}models: {{standard: {{model: scripted, api_base: {}, context: {CONTEXT}}}}}\nlimits: {{plan_tokens: null}}\n{more}", model.url()));
    project
}

/// Appends 1 to `last` to a file, a command each, knowing only what its prompt shows.
fn count_to(last: usize, request: &Request) -> Reply {
    let text = request.text();
    let done =
        text.split("did-").skip(1).filter_map(|rest| rest.split_once(';')?.0.parse().ok()).max();
    match done.unwrap_or(0) + 1 {
        next if is_summary(request) => Reply::text(format!("So far did-{};", next - 1)),
        next if next > last => Reply::text("all done"),
        next => Reply::text("thought ".repeat(120)).and_tool(
            "shell",
            &json!({"command": format!("echo {next} >> log; seq 700; echo 'did-{next};'")}),
        ),
    }
}

fn counted(project: &Project) -> Vec<usize> {
    project.read("log").lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn a_step_of_150_calls_finishes_in_a_small_context() {
    let model = counting(|request| count_to(150, request));
    let project = project(&model, "");
    let run = project.run_plan("a +shell +read_file").0.success();
    assert_eq!(counted(&project), (1..=150).collect::<Vec<_>>());
    let (summaries, calls): (Vec<_>, Vec<_>) = model.requests().into_iter().partition(is_summary);
    let rewrites: Vec<_> = calls.windows(2).filter(|pair| !extends(&pair[1], &pair[0])).collect();
    assert_eq!(rewrites.len(), run.events("prompt_compacted").len());
    assert!(!summaries.is_empty() && summaries.len() < rewrites.len() && rewrites.len() < 25);
    assert!(rewrites.iter().all(|pair| tokens(&pair[0]) > CONTEXT / 2));
    assert!(calls.iter().all(|call| call.contains("Your step:\na")));
    // Pointers come first, and each leads to what it stands for.
    assert!(rewrites[0][1].index < summaries[0].index);
    assert!(project.read(pointer(rewrites[0][1].tool_results()[0])).contains("did-1;"));
}

#[test]
fn a_step_killed_at_any_call_repeats_no_command_and_no_recorded_call() {
    // Every third request stalls, and so does the first try at each summary.
    let stalls = Arc::new(AtomicUsize::new(0));
    let (counter, has_stalled) = (stalls.clone(), std::sync::Mutex::new(Vec::new()));
    let model = counting(move |request| {
        let mut seen = has_stalled.lock().unwrap();
        if (request.index % 3 == 0 || is_summary(request)) && !seen.contains(&request.body) {
            seen.push(request.body.clone());
            counter.fetch_add(1, Ordering::SeqCst);
            return Reply::new().stall();
        }
        count_to(60, request)
    });
    let project = project(&model, "");
    let (mut running, id) = project.start_plan("a +shell");
    for kills in 0.. {
        wait_until("a stall or the end", || {
            stalls.load(Ordering::SeqCst) > kills || !running.is_running()
        });
        if !running.is_running() {
            break;
        }
        running.kill();
        running = project.spawn(&["plan", "resume", &id, "--json"]);
    }
    running.wait().success();
    assert_eq!(counted(&project), (1..=60).collect::<Vec<_>>());
    assert!(model.count(is_summary) >= 2);
    // A request that was cut short is sent again as it was, and no other is sent twice.
    let mut bodies: Vec<_> = model.requests().into_iter().map(|request| request.body).collect();
    bodies.dedup();
    assert_eq!(bodies.len(), model.requests().len() - stalls.load(Ordering::SeqCst));
    assert_eq!(bodies.len(), project.events_of("llm_called").len());
}

#[test]
fn a_conversation_keeps_its_head_and_tail_around_a_summary() {
    let script = |request: &Request| {
        if is_summary(request) {
            Reply::text("THE SUMMARY")
        } else {
            Reply::text("words ".repeat(1000))
        }
    };
    let small = router::model(|_| Route::chitchat(), script);
    for model in [counting(script), small] {
        let project = project(&model, "chat: {compaction: {head_size: 1, tail_size: 3}}");
        for turn in 1..=24 {
            project.run(&["run", &format!("turn-{turn}.")]).success();
        }
        let (summaries, calls): (Vec<_>, Vec<_>) =
            model.replies_asked().into_iter().partition(is_summary);
        let rewrites: Vec<_> =
            calls.windows(2).filter(|pair| !pair[1].text().starts_with(&pair[0].text())).collect();
        assert!((1..=2).contains(&summaries.len()) && rewrites.len() == summaries.len());
        let first = &rewrites[0][1];
        assert_eq!(first.text().matches("turn-").count(), 3);
        assert!(
            first.contains("turn-1.")
                && first.contains("THE SUMMARY")
                && summaries[0].contains("turn-2.")
        );
        assert_eq!(project.events_of("history_summarised").len(), summaries.len());
    }
}

#[test]
fn a_summarys_path_leads_to_its_own_text_although_that_holds_another_path() {
    let model = counting(|request| match said(request) {
        _ if is_summary(request) => Reply::text("THE SUMMARY"),
        "FACT12" if results(request).is_empty() => {
            Reply::tool("shell", &json!({"command": "seq 30000"}))
        }
        _ => Reply::text("words ".repeat(1000)),
    });
    let project = project(&model, "chat: {compaction: {head_size: 1, tail_size: 1}}");
    let summed_up = ["hi", "FACT12"].into_iter().chain(["more"; 30]).find_map(|message| {
        project.run(&["run", message]).success();
        Some(model.last().text().split_once("It stands for")?.1.to_owned())
    });
    assert!(project.read(pointer(&summed_up.unwrap())).contains("FACT12"));
}

#[test]
fn the_header_shows_how_full_it_is_and_compact_shortens_it_now() {
    let model = counting(|request| match said(request) {
        _ if is_summary(request) => Reply::text("THE SUMMARY"),
        turn => Reply::text(format!("{} end of {turn}", "words ".repeat(1000))),
    });
    let project = project(&model, "chat: {compaction: {head_size: 0, tail_size: 2}}");
    let mut console = project.console(140, 40);
    let percent =
        |screen: &str| screen.split_once("context ")?.1.split_once('%')?.0.parse::<u32>().ok();
    console.send("/compact").wait_for("nothing to compact");
    for turn in 1..=5 {
        console
            .send(&format!("turn-{turn}"))
            .wait_for(&format!("turn-{turn}\n").trim_end().replace("turn", "of turn"));
    }
    let before = percent(&console.wait_without("replying…")).unwrap();
    let after = percent(&console.send("/compact").wait_for("compacted from")).unwrap();
    assert!(after + 8 < before, "{after}% after {before}%");
    assert!(!console.text().contains("❯ THE SUMMARY") && !console.text().contains("● THE SUMMARY"));
    console.send("turn-6").wait_for("of turn-6");
    let last = model.last();
    assert!(last.contains("THE SUMMARY") && last.contains("turn-5") && !last.contains("turn-4"));
}

#[test]
fn a_page_larger_than_the_room_is_given_in_part_with_its_path() {
    let model = counting(|request| match results(request).len() {
        0 => ["a", "b", "c"]
            .iter()
            .fold(Reply::new(), |all, path| all.and_tool("read_file", &json!({"path": path}))),
        _ => Reply::text("read"),
    });
    let project = project(&model, "");
    for name in ["a", "b", "c"] {
        project.write(name, format!("{} {name}\n", "word ".repeat(12)).repeat(900));
    }
    project.run(&["run", "read them"]).success();
    let last = model.last();
    assert!(results(&last).iter().all(|page| project.read(pointer(page)).len() > 25_000));
}

#[test]
fn a_file_that_was_read_before_a_compaction_is_still_guarded_until_it_is_read_again() {
    let model = counting(|request| {
        if is_summary(request) { Reply::error(400, "filtered") } else { obedient(request) }
    });
    let project = project(&model, "chat: {compaction: {head_size: 0, tail_size: 1}}");
    project.write("f", "one\n".repeat(300)).call("read_file", &json!({"path": "f"}));
    project.write("f", "theirs\n").console(140, 40).send("/compact").wait_for("compacted from");
    let write = || project.call("write_file", &json!({"path": "f", "content": "mine"}));
    assert!(write().contains("has changed since you read it"));
    project.call("read_file", &json!({"path": "f"}));
    write();
    assert_eq!(project.read("f"), "mine");
}

#[test]
fn a_request_past_the_context_is_cut_once_and_a_pointer_leads_to_the_whole_output() {
    let model = counting(|request| match request.index {
        _ if is_summary(request) => Reply::text("THE SUMMARY"),
        done @ 0..8 => Reply::tool("shell", &json!({"command": format!("seq {done} 30000")})),
        _ => Reply::text("done"),
    });
    let project = project(&model, "");
    project
        .run_with_stdin(&["run", "REQUEST", "-"], "a line of a log\n".repeat(20_000))
        .success()
        .stderr_has("too long");
    let calls: Vec<_> =
        model.replies_asked().into_iter().filter(|call| !is_summary(call)).collect();
    let request = |call: &Request| call.contents("user")[0].to_owned();
    assert!(
        calls
            .iter()
            .all(|call| request(call).contains(&request(&calls[0])) && call.contains("REQUEST"))
    );
    assert!(project.read(pointer(results(&model.last())[0])).contains("\n15000\n"));
}

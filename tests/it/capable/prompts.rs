//! What a model sees, and that it only ever grows at its end.

use super::*;
use crate::support::Running;
use crate::support::plans::{output, step};

fn on_both_tiers(script: fn(&Request) -> Reply) -> [Model; 2] {
    [router::model(|_| Route::direct(), script), capable(script)]
}

#[test]
fn a_later_turn_has_the_earlier_results_and_repeats_the_whole_prompt() {
    for model in on_both_tiers(obedient) {
        let project = Project::new(&model);
        project.write("ticket.txt", "ticket 4711").write("AGENTS.md", "RULE-ONE");
        project.write(".git/HEAD", "ref: refs/heads/main\n");
        project.call("read_file", &json!({"path": "ticket.txt"}));
        project.write("ticket.txt", "gone").write("AGENTS.md", "RULE-TWO").skill("late");
        project.write(".git/HEAD", "ref: refs/heads/topic\n");
        project
            .write(".reyn/memory/pet.md", "---\nname: pet\ntype: user\ndescription: d\n---\nA cat");
        project.run(&["run", "which ticket?"]).success();
        project.run(&["run", "thanks"]).success();

        let asked = model.replies_asked();
        assert!(asked.windows(2).all(|pair| pair[1].messages().starts_with(pair[0].messages())));
        let (second, third) = (&asked[2], &asked[3]);
        assert!(second.tool_results()[0].contains("ticket 4711"));
        assert!(
            second.user().contains("RULE-TWO") && second.user().contains("A cat"),
            "{}",
            second.user()
        );
        assert!(extends(third, second) && third.user() == "thanks");
        if third.tools().contains(&"plan") {
            assert!(extends(second, &asked[1]) && second.system().contains("Git branch: main"));
            assert!(
                second.user().contains("Git branch: topic") && second.user().contains("ABOUT-late")
            );
        }
        assert!(!project.chat("default").contains("RULE-"));
    }
}

#[test]
fn a_step_resumed_after_its_surroundings_changed_repeats_its_prompt() {
    let script = |request: &Request| match request.tool_results().len() {
        0 => Reply::tool("write_file", &json!({"path": "made.txt", "content": "x"})),
        _ => Reply::text("done"),
    };
    for model in on_both_tiers(script) {
        let project = Project::new(&model);
        project.write("AGENTS.md", "RULE-ONE");
        let asked = project.run_plan("a +write_file").0.exits(3).events("question_asked").remove(0);
        project.write("AGENTS.md", "RULE-TWO").write("another.txt", "");
        project
            .run(&["inbox", "answer", asked["question_id"].as_str().unwrap(), "allow"])
            .success();
        let [first, second] = &model.requests()[..] else { panic!("not two requests") };
        assert!(extends(second, first) && second.user().contains("RULE-TWO"));
    }
}

#[test]
fn a_plan_stores_an_opening_once_for_all_its_steps() {
    let model = capable(|request| match request.tool_results().len() {
        0 => Reply::tool("list_dir", &json!({})),
        _ => output(request),
    });
    let project = Project::new(&model);
    let (run, id) = project
        .write("AGENTS.md", "RULE-ONE")
        .run_plan("a +list_dir; b +list_dir; c +list_dir +glob");
    run.success();
    for file in [
        ".reyn/state/wal.jsonl".to_owned(),
        format!("{}/snapshot.json", crate::support::plans::folder(&id)),
    ] {
        assert_eq!(project.read(&file).matches("RULE-ONE").count(), 1, "{file}");
    }
}

#[test]
fn turns_that_fail_or_are_overtaken_leave_a_prompt_that_a_provider_takes() {
    let model = capable(|request| match said(request) {
        "fail" if results(request).is_empty() => Reply::tool("list_dir", &json!({})),
        "fail" => Reply::error(400, "BROKEN"),
        _ => obedient(request),
    });
    let project = Project::new(&model);
    project.run(&["run", "fail"]).exits(1);
    let ask = |word: &str| {
        let calls = json!([["shell", {"command": format!("echo {word}")}]]).to_string();
        let run = project.run(&["run", &calls, "--json"]).exits(3);
        (run.events("question_asked")[0]["question_id"].as_str().unwrap().to_owned(), model.last())
    };
    let ((slow, before_answer), (dropped, _)) = (ask("slow"), ask("dropped"));
    project.run(&["run", "meanwhile"]).success();
    project.run(&["inbox", "answer", &slow, "allow"]).success();
    assert!(extends(&model.last(), &before_answer) && !model.last().contains("meanwhile"));
    project.run(&["inbox", "answer", &dropped, "deny"]).success();
    project.run(&["run", "last"]).success();
    let last = model.last();
    let roles: String =
        last.messages().iter().map(|message| &message["role"].as_str().unwrap()[..1]).collect();
    assert_eq!(roles, "suatauauatauatau");
    assert!(last.contains("BROKEN") && last.contains("about meanwhile") && last.contains("denied"));
}

#[test]
fn instructions_come_from_home_down_to_the_starting_folder_and_deeper_with_a_file() {
    let model = capable(obedient);
    let project = Project::new(&model);
    project.write_home(".reyn/AGENTS.md", "RULE-HOME");
    project
        .write("AGENTS.md", format!("\u{feff}{}\r\nRULE-ROOT\r\n", "padding ".repeat(5200)))
        .write("CLAUDE.md", "RULE-SHADOWED");
    project
        .write("packages/CLAUDE.md", "RULE-PACKAGES")
        .write("packages/shop/AGENTS.md", "RULE-SHOP");
    project
        .write("packages/shop/db/AGENTS.md", "RULE-DB")
        .write("packages/shop/db/a.sql", "select");
    project.write("packages/blog/AGENTS.md", "RULE-BLOG");
    let read = json!([["read_file", {"path": "packages/shop/db/a.sql"}]]).to_string();
    for _ in 0..2 {
        Running::start(project.command(&["run", &read]).current_dir(project.path("packages/shop")))
            .wait()
            .success();
    }
    let (system, all) = (model.last().system(), model.last().text());
    let places = ["RULE-HOME", "RULE-ROOT", "RULE-PACKAGES", "RULE-SHOP"]
        .map(|rule| system.find(rule).unwrap());
    assert!(places.is_sorted() && system.contains("started reyn in packages/shop/"));
    assert!(system.contains("./packages/shop: db/, AGENTS.md"));
    assert!(system.contains(project.root.to_str().unwrap()) && system.contains("Today is 20"));
    assert!(!model.requests()[1].contains("RULE-DB") && model.requests()[2].contains("RULE-DB"));
    assert_eq!(
        ["RULE-DB", "RULE-SHOP", "RULE-BLOG", "RULE-SHADOWED"]
            .map(|rule| all.matches(rule).count()),
        [1, 1, 0, 0]
    );
}

#[test]
fn the_operator_is_told_of_instructions_and_files_that_are_not_sent() {
    for model in on_both_tiers(obedient) {
        let project = Project::new(&model);
        project.write("AGENTS.md", "word ".repeat(60_000)).write("notes.md", "");
        project
            .run(&["run", "see @notse.md"])
            .success()
            .stderr_has("AGENTS.md is too long")
            .stderr_has("notse.md");
        project.run_plan("a").0.success().stdout_has("AGENTS.md is too long");
    }
}

#[test]
fn a_step_gets_the_operators_words_what_they_refer_to_and_memories() {
    let model = capable(|request| match (step(request), said(request)) {
        ("", "which?") => Reply::text("The OPTIONS are two."),
        ("", _) if request.contains("port those") => Reply::tool(
            "plan",
            &json!({"goal": "Port", "steps": [{"id": "a", "description": "a"}]}),
        ),
        _ => output(request),
    });
    let project = Project::new(&model);
    project.write("style.md", "TABS ONLY");
    project.write(
        ".reyn/memory/py.md",
        "---\nname: py\ntype: project\ndescription: d\n---\nPorts target 3.11",
    );
    project.run(&["run", "which?"]).success();
    project.run(&["run", "port those, as in @style.md"]).success().stdout_has("out-a");
    let prompt = model.wait_for_step("a");
    for part in ["port those, as in", "The OPTIONS are two.", "TABS ONLY", "Ports target 3.11"] {
        assert!(prompt.contains(part), "{part}");
    }
}

#[test]
fn handed_on_work_shows_only_its_request_in_titles_and_chats() {
    let route = |message: &str| match message {
        "translate that" => Route::agents(&[("a", "Translate it")]).follow_up(),
        "tidy that" => Route::skill("tidy").follow_up(),
        _ => Route::chitchat(),
    };
    let model = router::model(route, |_| Reply::text("A POEM"));
    let project = Project::new(&model);
    project.peer("a").skill("tidy");
    for message in ["write one", "translate that", "tidy that"] {
        project.run(&["run", message]).success();
    }
    let steps = json!([{"id": "x", "description": "First"}, {"id": "y", "description": "Check it", "depends_on": ["x"], "agent": "a"}, {"id": "z", "description": "Tidy it", "skill": "tidy"}]);
    project
        .write("plan.json", json!({"goal": "G", "steps": steps}).to_string())
        .run(&["plan", "run", "plan.json"])
        .success();
    assert!(
        model
            .wait_for(|request| is_reply(request) && said(request) == "Translate it")
            .contains("A POEM")
    );
    assert!(
        model
            .wait_for(|request| is_reply(request) && said(request) == "Check it")
            .contains("Result of x")
    );
    let shown = project.chat("default") + &project.chat("a") + &json!(project.plans()).to_string();
    assert!(
        ["Earlier,", "Goal:", "Your step", "Result of"].iter().all(|mark| !shown.contains(mark)),
        "{shown}"
    );
}

#[test]
fn a_long_result_is_its_ends_and_a_path_that_goes_with_its_conversation() {
    for model in on_both_tiers(obedient) {
        let project = Project::new(&model);
        project.config(ALLOW_ALL);
        let read = project.call("shell", &json!({"command": "seq 100000"}));
        assert!(
            read.len() < 33_000
                && read.starts_with("1\n2\n")
                && read.trim_end().ends_with("100000")
        );
        let path = pointer(&read);
        assert_eq!(project.read(path).lines().count(), 100_000);
        assert!(
            project
                .call("grep", &json!({"pattern": "^54321$", "path": path}))
                .contains("54321:54321")
        );
        assert!(
            project
                .call("read_file", &json!({"path": path, "offset": 70_000, "limit": 1}))
                .contains("70000\t70000")
        );
        let id =
            project.run(&["conversation", "list", "--json"]).json()[0]["conversation_id"].take();
        project.run(&["conversation", "rm", id.as_str().unwrap()]).success();
        assert!(!project.path(path).exists());
    }
}

#[test]
fn a_long_dependency_is_a_pointer_only_where_it_can_be_followed() {
    let long = format!("START {} END", "middle ".repeat(8000));
    let answer = long.clone();
    let model = capable(
        move |request| if step(request) == "a" { Reply::text(&answer) } else { output(request) },
    );
    let project = Project::new(&model);
    let (run, id) = project.run_plan("a; reads a +grep; thinks a");
    run.success();
    assert!(model.wait_for_step("thinks").contains(&long));
    let prompt = model.wait_for_step("reads");
    assert!(prompt.user().len() < 34_000 && prompt.contains("START") && prompt.contains("END"));
    let path = pointer(prompt.user());
    assert_eq!(project.read(path), long);
    project.run(&["plan", "discard", &id]).success();
    assert!(!project.path(path).exists());
}

#[test]
fn a_file_read_in_one_turn_is_not_overwritten_in_the_next_once_it_has_changed() {
    let model = capable(obedient);
    let project = Project::new(&model);
    project.config(ALLOW_ALL).write("a.txt", "one\n").call("read_file", &json!({"path": "a.txt"}));
    project.write("a.txt", "one\nmine\n");
    assert!(
        project
            .call("write_file", &json!({"path": "a.txt", "content": "two\n"}))
            .starts_with("Error")
    );
    assert_eq!(project.read("a.txt"), "one\nmine\n");
}

#[test]
fn mended_arguments_are_carried_out_and_sent_back_as_json() {
    let model = capable(|request| {
        let function = json!({"name": "write_file", "arguments": "{\"path\": \"a.txt\", \"content\": \"x\ny\",}"});
        let call = json!({"tool_calls": [{"index": 0, "id": "c", "function": function}]});
        if results(request).is_empty() { Reply::new().delta(&call) } else { Reply::text("done") }
    });
    let project = Project::new(&model);
    project.config(ALLOW_ALL).run(&["run", "write"]).success();
    assert_eq!(project.read("a.txt"), "x\ny");
    let sent = model.last().messages()[2]["tool_calls"][0]["function"]["arguments"].clone();
    assert_eq!(serde_json::from_str::<Value>(sent.as_str().unwrap()).unwrap()["content"], "x\ny");
}

#[test]
fn standard_input_joins_the_text() {
    let model = capable(obedient);
    Project::new(&model).run_with_stdin(&["run", "explain", "this", "-"], "a log\r\n").success();
    assert!(model.last().user().starts_with("explain this\n\na log"));
}

#[test]
fn a_name_in_piped_text_attaches_nothing() {
    let model = capable(obedient);
    let project = Project::new(&model);
    project.write("typed.md", "TYPED").write("piped.md", "PIPED");
    project.run_with_stdin(&["run", "see @typed.md", "-"], "a log\r\nof @piped.md\r\n").success();
    assert!(model.last().contains("TYPED") && !model.last().contains("PIPED"));
}

#[test]
fn deleted_instructions_of_a_folder_are_taken_back_once() {
    let model = capable(obedient);
    let project = Project::new(&model);
    project.write("db/AGENTS.md", "RULE-DB").write("db/a.sql", "select");
    project.call("read_file", &json!({"path": "db/a.sql"}));
    project.by_hand("rm db/AGENTS.md");
    project.run(&["run", "next"]).success();
    project.run(&["run", "again"]).success();
    assert_eq!(model.last().text().matches("Its instructions no longer hold").count(), 1);
}

#[test]
fn a_glance_at_a_changed_file_does_not_count_as_reading_it() {
    let model = capable(obedient);
    let project = Project::new(&model);
    let (whole, write) = (json!({"path": "note"}), json!({"path": "note", "content": "mine"}));
    project.config(ALLOW_ALL).write("note", "one\n").call("read_file", &whole);
    project.write("note", "one\ntheirs\n").call("read_file", &json!({"path": "note", "limit": 1}));
    assert!(project.call("write_file", &write).contains("has changed since you read it"));
    project.call("read_file", &whole);
    assert!(project.call("write_file", &write).starts_with("wrote note"));
}

#[test]
fn a_changed_file_counts_as_read_once_its_parts_add_up() {
    let model = capable(obedient);
    let project = Project::new(&model);
    let text = "line\n".repeat(2500);
    project.config(ALLOW_ALL).write("long", &text);
    let part =
        |offset, limit| json!(["read_file", {"path": "long", "offset": offset, "limit": limit}]);
    let write = || project.call("write_file", &json!({"path": "long", "content": "mine"}));
    project.run(&["run", &json!([part(1, 2000), part(2001, 2000)]).to_string()]).success();
    project.write("long", format!("theirs\n{text}"));
    for with_gap in [json!([part(2499, 9)]), json!([part(1, 10), part(600, 2000)])] {
        project.run(&["run", &with_gap.to_string()]).success();
        assert!(write().contains("has changed since you read it"));
    }
    project
        .run(&["run", &json!([part(1, 1000), part(900, 1000), part(1900, 1000)]).to_string()])
        .success();
    assert!(write().starts_with("wrote long"));
}

#[test]
fn changed_instructions_of_a_folder_are_told_and_garbled_ones_are_named() {
    let model = capable(obedient);
    let project = Project::new(&model);
    project
        .write("a/x", "")
        .write("a/AGENTS.md", "RULE-old")
        .call("read_file", &json!({"path": "a/x"}));
    project
        .write("a/AGENTS.md", b"RULE-new \x8bK")
        .run(&["run", "go on"])
        .success()
        .stderr_has("not UTF-8");
    assert!(model.last().contains("RULE-new"));
}

#[test]
fn the_operator_and_the_model_are_told_of_an_interrupted_turn() {
    let model = capable(|request| match (said(request), results(request).len()) {
        ("ZEBRA", 0) => Reply::tool("shell", &json!({"command": "touch T-42"})),
        ("ZEBRA", _) => Reply::new().stall(),
        _ => Reply::text("done"),
    });
    let project = Project::new(&model);
    let running = project.config(ALLOW_ALL).spawn(&["run", "ZEBRA"]);
    model.wait_for(|request| !results(request).is_empty());
    running.kill();
    project.run(&["run", "go on"]).success().stderr_has("\"ZEBRA\" was interrupted");
    assert!(model.last().contains("ZEBRA") && model.last().contains("shell touch T-42"));
}

#[test]
fn a_check_that_passes_after_each_new_write_is_no_loop() {
    let model = capable(obedient);
    let project = Project::new(&model);
    let run = |content: fn(usize) -> usize| {
        let round = |at| {
            let write = json!({"path": "f", "content": content(at).to_string()});
            [json!(["write_file", write]), json!(["shell", {"command": "true"}])]
        };
        let calls: Vec<_> = (0..8).flat_map(round).collect();
        project.config(ALLOW_ALL).run(&["run", &json!(calls).to_string()])
    };
    run(|at| at).success();
    run(|at| at % 2).exits(3);
}

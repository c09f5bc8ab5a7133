//! Skills: finding and reading them, and running them as plans.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::support::routing::{self, Route};
use crate::support::{Gate, Model, Project, Reply, Request};

fn add(project: &Project, name: &str, front: &str, body: &str) {
    let page = format!("---\nname: {name}\ndescription: About {name}\n{front}\n---\n{body}\n");
    project.write(format!(".agents/skills/{name}/SKILL.md"), page);
}

fn show(project: &Project, name: &str) -> Value {
    project.run(&["skills", "show", name, "--json"]).success().json().remove(0)
}

fn names(project: &Project) -> Vec<String> {
    let listed = project.run(&["skills", "--json"]).success().json();
    listed.iter().map(|skill| skill["name"].as_str().unwrap().to_owned()).collect()
}

/// Routes each message to the skill that its first word names.
fn by_first_word(rest: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Model {
    routing::model(|message| Route::skill(message.split(' ').next().unwrap()), rest)
}

fn steps(model: &Model) -> Vec<Request> {
    model.requests().into_iter().filter(|request| !routing::is_routing(request)).collect()
}

#[test]
fn the_built_in_skills_are_there_with_no_files() {
    let project = Project::bare();
    assert_eq!(names(&project), ["summarize-files", "review-diff", "research-report"]);
    assert!(!project.path(".reyn").exists());
}

#[test]
fn skills_load_as_other_clients_write_them() {
    let project = Project::bare();
    for (folder, page) in [
        (
            "extra",
            "---\nname: extra\ndescription: Does it well\nversion: 1.10\nmetadata: {n: 1}\nallowed-tools: Read, Bash\n---\nBody",
        ),
        ("block", "---\ndescription: |\n  Does it\n  well\n---\nBody"),
        ("wrapped", "---\ndescription: Does it\n  well\n---\n\nBody\n"),
        ("windows", "\u{feff}---\r\ndescription: \"Does it well\"\r\n--- \r\nBody\r\n"),
        ("hint", "\n---\ndescription: Does it well\nargument-hint: [file] [mode]\n---\nBody"),
        ("group/inner/odd", "---\nname: Odd Name\ndescription: Does it well\n---\nBody"),
    ] {
        project.write(format!(".claude/skills/{folder}/SKILL.md"), page);
        let skill = show(&project, folder.rsplit('/').next().unwrap());
        assert_eq!(
            (&skill["description"], &skill["body"]),
            (&json!("Does it well"), &json!("Body")),
            "{folder}"
        );
    }
    assert_eq!(show(&project, "Odd Name")["name"], "odd-name");

    project.write(
        ".claude/skills/colon/skill.md",
        "---\ndescription: Use when: it's asked\ntools: Read, Bash\n---\n",
    );
    let skill = show(&project, "colon");
    assert_eq!(skill["description"], "Use when: it's asked");
    assert_eq!(skill["tools"], json!(["read_file", "shell"]));
}

#[test]
fn a_broken_skill_is_named_and_skipped() {
    let project = Project::bare();
    add(&project, "good", "", "Body");
    let broken = [
        ("bare", "# Only a title".to_owned(), "bare/SKILL.md: it must start with"),
        ("open", "---\ndescription: x\n".into(), "open/SKILL.md: the front matter has no closing"),
        ("mute", "---\nname: mute\n---\nBody".into(), "mute/SKILL.md: it has no description"),
        ("yaml", "---\ndescription: [unclosed\n---\n".into(), "yaml/SKILL.md:"),
        (
            "loop",
            "---\ndescription: x\nsteps: [{id: a, description: b, depends_on: a}]\n---\n".into(),
            "loop/SKILL.md:3: steps:",
        ),
        ("huge", "x".repeat(5 << 20), "huge/SKILL.md: the file is over the limit of 4 MiB"),
        ("twin", "---\nname: good\ndescription: x\n---\n".into(), "is named \"good\" too"),
    ];
    for (folder, page, _) in &broken {
        project.write(format!(".agents/skills/{folder}/SKILL.md"), page);
    }
    let listed = project.run(&["skills"]).success();
    broken.iter().fold(listed, |listed, (_, _, problem)| listed.stderr_has(problem));
    assert_eq!(names(&project), ["good", "summarize-files", "review-diff", "research-report"]);
}

#[test]
fn the_project_wins_over_the_user_who_wins_over_built_in() {
    let project = Project::bare();
    assert_eq!(show(&project, "review-diff")["source"], "built-in");
    project.write_home(".claude/skills/review-diff/SKILL.md", "---\ndescription: Mine\n---\n");
    assert_eq!(show(&project, "review-diff")["description"], "Mine");
    add(&project, "review-diff", "", "");
    assert_eq!(show(&project, "review-diff")["source"], "project");
    assert_eq!(names(&project).len(), 3);
}

#[test]
fn links_lead_to_skills_but_not_round_in_circles_or_to_other_files() {
    let project = Project::bare();
    project.write_home("kit/linked/SKILL.md", "---\ndescription: Linked\n---\n");
    project.write_home("notes/diary.md", "---\ndescription: Private\n---\n");
    project.write(".agents/skills/diary/.keep", "");
    let link = |target, name| symlink(target, project.path(".agents/skills").join(name)).unwrap();
    link(project.home.join("kit/linked"), "linked");
    link(project.path(".agents/skills"), "again");
    link(project.home.join("notes/diary.md"), "diary/SKILL.md");
    project.run(&["skills"]).success().stderr_has("diary/SKILL.md: it links outside the project");
    assert_eq!(names(&project), ["linked", "summarize-files", "review-diff", "research-report"]);
}

#[test]
fn a_new_skill_loads_and_a_removed_one_can_be_got_back() {
    let project = Project::bare();
    project.run(&["skills", "new", "notes", "--description", "Use when: \"asked\""]).success();
    assert_eq!(show(&project, "notes")["description"], "Use when: \"asked\"");
    project.run(&["skills", "new", "notes"]).exits(2).stderr_has("exists already");
    project.run(&["skills", "new", "../out"]).exits(2).stderr_has("not a valid skill name");
    project.run(&["skills", "rm", "review-diff"]).exits(2).stderr_has("built in");

    let removed = project.run(&["skills", "rm", "notes", "--json"]).success().json().remove(0);
    assert!(
        project
            .read(format!("{}/SKILL.md", removed["moved_to"].as_str().unwrap()))
            .contains("asked")
    );
    project.run(&["skills", "show", "notes"]).exits(2).stderr_has("the skills are summarize-files");
}

#[test]
fn a_skill_runs_as_a_quiet_plan_with_its_arguments_tools_and_files() {
    let model = by_first_word(|request| match request.tool_results()[..] {
        [] => {
            let text = request.text();
            let folder = text.split_once("FOLDER=").unwrap().1.lines().next().unwrap();
            Reply::tool("read_file", &json!({"path": format!("{folder}/references/style.md")}))
        }
        [.., style] => Reply::text(style),
    });
    let project = Project::new(&model);
    let page = "---\ndescription: Greets\ntools: [read_file]\n---\nAll: $ARGUMENTS. Second: $ARGUMENTS[1].\nFOLDER=${CLAUDE_SKILL_DIR}\n";
    project.write_home(".agents/skills/greet/SKILL.md", page);
    project.write_home(".agents/skills/greet/references/style.md", "Be warm");
    project.write("AGENTS.md", "Always sign off.");

    let run = project.run(&["run", "greet 'Ada L' $ARGUMENTS"]).success().stdout_has("Be warm");
    assert!(!run.stderr.contains("step_1 completed"), "{}", run.stderr);
    let first = &steps(&model)[0];
    assert!(first.contains("All: greet 'Ada L' $ARGUMENTS. Second: Ada L."), "{}", first.text());
    assert!(first.contains("- references/style.md") && first.contains("Always sign off."));
    assert_eq!(first.tools(), ["read_file"]);
    assert_eq!(
        project.run(&["plan", "list", "--all", "--json"]).success().json()[0]["status"],
        "completed"
    );
}

const PHASES: &str = "steps:
  - {id: draft, description: DRAFT for $ARGUMENTS}
  - {id: polish, description: POLISH it, depends_on: [draft]}";

#[test]
fn phases_run_in_order_and_a_crash_repeats_no_finished_one() {
    let gate = Gate::new();
    let held = gate.clone();
    let model = by_first_word(move |request| {
        if request.contains("POLISH") {
            Reply::text("the polished text").after(&held)
        } else {
            Reply::text("the draft text")
        }
    });
    let project = Project::new(&model);
    add(&project, "essay", PHASES, "Old rules");
    let running = project.spawn(&["run", "essay on tea"]);
    assert!(model.wait_for(|request| request.contains("POLISH")).contains("the draft text"));
    running.kill();

    gate.open();
    assert_eq!(project.run(&["plan", "resume"]).success().stdout, "the polished text\n");
    assert_eq!(model.count(|request| request.contains("DRAFT for essay on tea")), 1);
}

#[test]
fn an_edit_reaches_the_next_step_and_a_rerun() {
    let gate = Gate::new();
    let held = gate.clone();
    let model = by_first_word(move |_| Reply::text("text").after(&held));
    let project = Project::new(&model);
    add(&project, "essay", PHASES, "Rules one");
    let mut running = project.spawn(&["run", "essay", "--json"]);
    let plan = running.wait_for_event("plan_started");
    model.wait_for(|request| request.contains("Rules one"));
    add(&project, "essay", PHASES, "Rules number two");
    gate.open();
    running.wait().success();
    assert!(steps(&model)[1].contains("Rules number two"));

    add(&project, "essay", PHASES, "Rules three");
    project
        .run(&["plan", "resume", plan["plan_id"].as_str().unwrap(), "--from", "polish"])
        .success();
    assert!(matches!(&steps(&model)[2..], [rerun] if rerun.contains("Rules three")));
}

fn call(skill: &str, request: &Request) -> Reply {
    match request.tool_results()[..] {
        [] => Reply::tool("run_skill", &json!({"skill": skill, "input": "go on"})),
        [.., result] => Reply::text(format!("got {result}")),
    }
}

#[test]
fn a_crash_inside_a_called_skill_repeats_none_of_its_finished_calls() {
    let gate = Gate::new();
    let held = gate.clone();
    let model = by_first_word(move |request| match () {
        () if request.contains("OUTER") => call("inner", request),
        () if request.contains("POLISH") => Reply::text("the polished text").after(&held),
        () => Reply::text("the draft text"),
    });
    let project = Project::new(&model);
    // With one slot, the caller must give up its own while it waits.
    project.config("plan: {max_parallel_steps: 1}");
    add(&project, "outer", "tools: [run_skill]", "OUTER");
    add(&project, "inner", PHASES, "");
    let running = project.spawn(&["run", "outer"]);
    model.wait_for(|request| request.contains("POLISH"));
    running.kill();

    gate.open();
    assert_eq!(project.run(&["plan", "resume"]).success().stdout, "got the polished text\n");
    assert_eq!(model.count(|request| request.contains("DRAFT for go on")), 1);
    assert_eq!(model.count(|request| request.contains("OUTER")), 2);
}

#[test]
fn a_skill_that_calls_itself_stops_at_eight_deep() {
    let model = by_first_word(|request| call("again", request));
    let project = Project::new(&model);
    add(&project, "again", "tools: [run_skill]", "");
    let run = project.run(&["run", "again", "--json"]).success();
    assert_eq!(run.events("plan_started").len(), 8);
    let refusal = run.events("tool_completed").remove(0);
    assert!(
        refusal["is_error"] == true && refusal["output"].as_str().unwrap().contains('8'),
        "{refusal}"
    );
}

#[test]
fn allowed_skills_hides_a_skill_and_is_checked_again_at_launch() {
    let gate = Gate::new();
    let held = gate.clone();
    let model = by_first_word(move |request| call("second", request).after(&held));
    let project = Project::new(&model);
    let allow = |names: &str| {
        project.write(".reyn/agents/default/profile.yaml", format!("allowed_skills: [{names}]"))
    };
    add(&project, "first", "tools: [run_skill]", "FIRST");
    add(&project, "second", "", "SECOND");
    add(&project, "hidden", "", "HIDDEN");
    allow("first, second");
    let running = project.spawn(&["run", "first"]);
    model.wait_for(|request| request.contains("FIRST"));
    allow("first");
    gate.open();
    running.wait().success();

    project.write("plan.yaml", "goal: g\nsteps: [{id: a, description: d, skill: hidden}]");
    project.run(&["plan", "run", "plan.yaml"]).exits(2).stderr_has("hidden");
    assert_eq!(
        model.count(|request| request.contains("SECOND") || request.contains("About hidden")),
        0
    );
    assert_eq!(names(&project), ["first"]);
}

#[test]
fn a_skill_can_be_kept_from_models() {
    let model = by_first_word(|request| call("deploy", request));
    let project = Project::new(&model);
    add(&project, "first", "tools: [run_skill]", "");
    add(&project, "deploy", "disable-model-invocation: true", "SHIP IT");
    project.run(&["run", "first"]).success();
    assert_eq!(
        model.count(|request| request.contains("SHIP IT") || request.contains("About deploy")),
        0
    );
}

#[test]
fn among_a_thousand_skills_a_japanese_request_finds_its_own() {
    let model = routing::model(|_| Route::skill("zz-minutes"), |_| Reply::text("done"));
    let project = Project::new(&model);
    for number in 0..1000 {
        add(&project, &format!("filler-{number}"), "when_to_use: 請求書の金額を確認する", "");
    }
    add(&project, "zz-minutes", "when_to_use: 会議の議事録を作成する", "");
    project.run(&["route", "昨日の議事録をお願いします"]).success().stdout_has("zz-minutes");
    let asked = model.wait_for(|request| request.schema() == Some(routing::MATCH)).text();
    assert!(asked.contains("会議の議事録") && asked.len() < 16_000, "{} bytes", asked.len());
}

#[test]
fn agents_md_cannot_be_a_link_to_a_secret() {
    let model = Model::always("done");
    let project = Project::new(&model);
    project
        .write(".env", "KEY=sk-secret")
        .write("plan.yaml", "goal: g\nsteps: [{id: a, description: d}]");
    symlink(".env", project.path("AGENTS.md")).unwrap();
    project.run(&["plan", "run", "plan.yaml"]).success();
    assert!(!model.requests()[0].contains("sk-secret"));
}

#[test]
fn another_clients_tools_and_routing_keys_leave_a_skill_usable() {
    let model = Model::always("done");
    let project = Project::new(&model);
    add(&project, "wild", "routing: auto\ntools: Read, Bash(git add:*, x), Bash(ls), Task", "Body");
    project.run(&["run", "--skill", "wild", "go"]).success();
    assert_eq!(model.requests()[0].tools(), ["read_file", "shell"]);
    project.run(&["run", "--skill", "tame", "go"]).exits(2).stderr_has("unknown skill");
    project.run(&["run", "/skills"]).exits(2).stderr_has("console");
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn the_list_warns_of_a_tool_that_does_not_exist() {
    let project = Project::bare();
    add(&project, "fine", "tools: [read_file, ask_user, mcp__files__read]", "Body");
    assert_eq!(project.run(&["skills"]).success().stderr, "");
    add(&project, "typo", "tools: [read_fil]", "Body");
    project.run(&["skills"]).success().stderr_has("skill typo names the unknown tool \"read_fil\"");
}

#[test]
fn a_skills_commands_get_its_parameters_its_request_and_its_folder() {
    let model = Model::always("fine");
    let project = Project::new(&model);
    let steps = r#"steps:
  - {id: a, run: 'echo "$PARAM_FOLDER|$ARGUMENTS|$(cat "$CLAUDE_SKILL_DIR/own")"'}
  - {id: b, depends_on: [a], description: 'In {{ params.folder }}: $ARGUMENTS'}"#;
    add(&project, "look", &format!("params: {{folder: {{default: src}}}}\n{steps}"), "");
    project.config("permissions: {shell: allow}").write(".agents/skills/look/own", "bundled");
    project.run(&["run", "--skill", "look", "{{ 1 }} $(x)"]).success();
    let asked = model.requests().pop().unwrap();
    assert!(asked.contains("src|{{ 1 }} $(x)|bundled") && asked.contains("In src: {{ 1 }} $(x)"));
    add(&project, "look", &format!("params: {{folder: }}\n{steps}"), "");
    project.run(&["skills"]).stderr_has("folder needs a default");
    add(&project, "look", &format!("params: [of, another, client]\n{PHASES}"), "");
    assert_eq!(show(&project, "look")["name"], "look");
}

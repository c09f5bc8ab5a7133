//! Commands get their secrets, and nothing that they print gives one away.

use super::*;

const PASSWORD: &str = "c0rrect/h\"orse";

#[track_caller]
fn assert_nowhere(secret: &str, model: &Model, project: &Project) {
    assert_eq!(model.count(|request| request.contains(secret)), 0, "{secret}");
    assert_eq!(stored_with(project, secret), "");
}

#[test]
fn what_a_command_prints_is_masked_before_it_is_stored_or_sent() {
    let (model, project) = calling(vec![
        shell("env; echo \"$GITHUB_TOKEN\" > given"),
        shell("grep -rn --exclude-dir=.reyn -e PASSWORD -e URL .; sed -n 3p tls/server.key"),
        shell(
            "mkdir new; echo \"NEW_SECRET=made-$((6 * 7))-now\" > new/.env.local; cat new/.env.local",
        ),
        shell("cat deep/er/.env; rm deep/er/.env; exit 1"),
        shell("echo \"$GITHUB_TOKEN\" | grep --color=always 3D4e"),
    ]);
    let project = project.with_env("GITHUB_TOKEN", TOKEN);
    project.write(".gitignore", ".env\n").write("tls/server.key", private_key());
    project.write(".env", "DATABASE_URL=postgres://app:in-a-url-9@db/app\n");
    project.write("deep/er/.env", format!("export DB_PASSWORD='{PASSWORD}'\n"));
    act(&project).success();
    for secret in [TOKEN, "c0rrect", "in-a-url-9", "made-42-now", KEY_LINES[1]] {
        assert_nowhere(secret, &model, &project);
    }
    assert_has(&results(&model)[0], "GITHUB_TOKEN=[hidden:GITHUB_TOKEN:");
    assert_eq!(project.read("given").trim(), TOKEN);
}

#[test]
fn a_word_is_masked_only_as_the_value_of_its_variable() {
    let prose = "postgres is true in 1 of 4096 runs\n";
    let (model, project) = calling(vec![shell("cat prose"), shell("cat .env")]);
    let variables = "USE_TOKEN=true\nA_SECRET=1\nMAX_TOKEN=4096\n";
    project.write("prose", prose).write(".env", format!("{variables}DB_PASSWORD=postgres\n"));
    act(&project).success();
    let results = results(&model);
    assert_eq!(results[0], prose);
    assert_has(&results[1], &format!("{variables}DB_PASSWORD=[hidden:DB_PASSWORD:"));
}

#[test]
fn live_output_holds_no_part_of_a_secret() {
    let model = crate::conversations::echoing();
    let project = Project::new(&model).with_env("A_TOKEN", TOKEN);
    let wait = |file| format!("until [ -e ../{file} ]; do sleep 0.02; done");
    let script = format!(
        "printf 'begun %s' ${{A_TOKEN:0:9}}; {}; echo ${{A_TOKEN:9}} ended; {}",
        wait("one"),
        wait("two")
    );
    project.write("slow.sh", script).steps("steps: [{id: slow, run: bash slow.sh}]");
    let mut console = project.console(120, 40);
    console.send("/plan run plan.yaml").wait_for("tool_started");
    console.press("\tj\r").wait_for("begun");
    project.write("../one", "");
    console.wait_for("] ended");
    project.write("../two", "");
    console.press(crate::support::terminal::ESC).wait_for("delivering result");
    assert!(!console.output().contains(&TOKEN[..9]) && !console.output().contains(&TOKEN[9..]));
    assert_nowhere(TOKEN, &model, &project);
}

#[test]
fn live_output_is_masked_by_a_file_of_keys_that_the_command_has_made() {
    let project = Project::new(&crate::conversations::echoing());
    let script = "echo NEW_SECRET=made-$((6 * 7))-now >.env; . ./.env; echo $NEW_SECRET shown
        until [ -e ../seen ]; do sleep 0.02; done";
    project.write("slow.sh", script).steps("steps: [{id: slow, run: bash slow.sh}]");
    let mut console = project.console(120, 40);
    console.send("/plan run plan.yaml").wait_for("tool_started");
    console.press("\tj\r").wait_for("] shown");
    project.write("../seen", "");
    assert!(!console.output().contains("made-42"));
}

#[test]
fn a_secret_with_quotes_or_backslashes_is_the_same_after_any_way_through_json() {
    // The second would still be JSON without its escape, and mean something else.
    for secret in [PASSWORD, r"c0rrect\nhorse"] {
        let model = Model::always("unused");
        let project = Project::new(&model).with_env("A_PASSWORD", secret);
        let list = json!([{"word": secret}]);
        project.config(ALLOW_ALL).write("../list", list.to_string());
        let schema = json!({"type": "array"});
        let steps = json!([
            {"id": "list", "run": "cat ../list", "output": schema, "check": "cp $OUTPUT checked"},
            {"id": "objects", "depends_on": ["list"], "for_each": "steps.list.output",
             "run": "printf %s \"$ITEM\" | tee object"},
            {"id": "words", "depends_on": ["list"], "for_each": "[steps.list.output[0].word]",
             "run": "printf %s \"$ITEM\" | tee word"},
            {"id": "lists", "for_each": [1], "run": "cat ../list", "output": schema},
            {"id": "again", "depends_on": ["words"], "for_each": "[steps.words.output[0].output]",
             "run": "printf %s \"$ITEM\" > again"},
            {"id": "all", "depends_on": ["list", "objects", "words", "lists"], "run": "cp $INPUTS/* ."},
        ]);
        run_plan(&project, &steps).success();
        let read = |file| serde_json::from_str::<Value>(&project.read(file)).expect(file);
        assert_eq!([project.read("word"), project.read("again")], [secret; 2]);
        for copy in [read("checked"), read("list"), json!([read("object")])] {
            assert_eq!(copy, list);
        }
        assert_eq!(read("lists")[0]["output"], list);
        assert_eq!(read("words")[0]["output"], secret);
        assert_eq!(read("objects")[0]["item"], list[0]);
        assert_eq!(read("objects")[0]["output"], list[0].to_string());
        assert_nowhere("c0rrect", &model, &project);
    }
}

#[test]
fn a_secret_is_masked_at_each_depth_of_json_and_restored_as_it_was_spelt() {
    let model = Model::always("unused");
    let project = Project::new(&model).with_env("A_PASSWORD", "Grü\"ße/LEAK-2026");
    let printed = r#"{"a": "Gr\u00fc\"\u00dfe/LEAK-2026", "b": "Gr\u00fc\"\u00dfe\/LEAK-2026", "c": "Grü\"ße/LEAK-2026"}"#;
    project.config(ALLOW_ALL).write("../printed", printed);
    let steps = json!([
        {"id": "one", "for_each": [1], "run": "cat ../printed"},
        {"id": "two", "depends_on": ["one"], "for_each": [1], "run": "cat $INPUTS/one"},
        {"id": "three", "depends_on": ["two"], "run": "cat $INPUTS/two"},
        {"id": "typed", "depends_on": ["two"], "run": "cat $INPUTS/two", "output": {"type": "array"}},
        {"id": "all", "depends_on": ["three", "typed"], "run": "cp $INPUTS/* ."},
    ]);
    run_plan(&project, &steps).success();
    let inner = |rows: &str| {
        serde_json::from_str::<Value>(rows).unwrap()[0]["output"].as_str().unwrap().to_owned()
    };
    for file in ["three", "typed"] {
        assert_eq!(inner(&inner(&project.read(file))), printed);
    }
    assert_nowhere("LEAK", &model, &project);
}

#[test]
fn an_attached_file_and_a_search_are_masked() {
    let search = ("grep", json!({"pattern": "needle"}));
    let (model, project) = calling(vec![search]);
    let project = project.with_env("A_TOKEN", TOKEN);
    // The excerpt of so long a line would end inside the token.
    project.write("app.js", format!("needle{}{TOKEN}{}", " ".repeat(182), "x".repeat(500)));
    let step = json!({"id": "a", "description": "Act", "tools": ["grep"]});
    project.write("../plan.json", json!({"goal": "See @app.js", "steps": [step]}).to_string());
    project.run(&["plan", "run", "../plan.json"]).success();
    assert_has(model.requests()[0].user(), "[hidden:A_TOKEN:");
    assert_nowhere(&TOKEN[..10], &model, &project);
}

fn outputs(run: &Run) -> Vec<String> {
    let completed = run.events("plan_step_completed");
    completed.iter().map(|event| event["output"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn the_next_command_gets_the_values_behind_the_masks() {
    let model = Model::always("unused");
    let project = Project::new(&model).with_env("A_TOKEN", TOKEN).with_env("B_PASSWORD", PASSWORD);
    project.config(ALLOW_ALL).write("../key", private_key());
    let run = run_plan(
        &project,
        &json!([
            {"id": "list", "run": "printf '%s\\n' \"$A_TOKEN\" \"$B_PASSWORD\"", "check": "cp \"$OUTPUT\" checked"},
            {"id": "key", "run": "cat ../key; printf '\\377'"},
            {"id": "copy", "depends_on": ["list", "key"], "run": "cat \"$INPUTS/list\" > list; cp \"$INPUTS/key\" copy"},
            {"id": "each", "depends_on": ["list"], "for_each": "steps.list.lines", "parallel": 1, "run": "echo \"$ITEM\" >> items"},
        ]),
    )
    .success();
    for file in ["checked", "list", "items"] {
        assert_eq!(project.read(file), format!("{TOKEN}\n{PASSWORD}\n"), "{file}");
    }
    let copy = std::fs::read(project.path("copy")).unwrap();
    assert_eq!(copy, [private_key().as_bytes(), b"\xff"].concat());
    assert!(!run.stdout.contains(TOKEN) && !outputs(&run).concat().contains("c0rrect"));
    for secret in [TOKEN, "c0rrect", KEY_LINES[0]] {
        assert_nowhere(secret, &model, &project);
    }
}

#[test]
fn a_mask_is_restored_after_a_restart_or_else_fails_its_step() {
    let model = Model::always("unused");
    let mut project = Project::new(&model).with_env("A_TOKEN", TOKEN);
    let steps = json!([
        {"id": "first", "run": "echo $A_TOKEN"},
        {"id": "second", "depends_on": ["first"], "run": "test -e ../go; cp $INPUTS/first copy"},
    ]);
    project.config(ALLOW_ALL);
    run_plan(&project, &steps).exits(1);
    project.write("../go", "");
    project.env.insert("A_TOKEN".into(), "another-value-2".into());
    project.on_plan("resume", &[]).exits(1).stderr_has("does not know now");
    project.env.insert("A_TOKEN".into(), TOKEN.into());
    project.on_plan("resume", &[]).success();
    assert_eq!(project.read("copy").trim(), TOKEN);
}

#[test]
fn a_mask_that_a_model_quotes_is_not_published_as_a_mask_or_as_its_value() {
    let model = Model::start(|request| Reply::text(request.user()));
    let project = Project::new(&model).with_env("A_TOKEN", TOKEN);
    project.config(ALLOW_ALL);
    let run = run_plan(
        &project,
        &json!([
            {"id": "show", "run": "echo $A_TOKEN"},
            {"id": "report", "depends_on": ["show"], "description": "Report"},
            {"id": "unrelated", "depends_on": ["report"], "run": "touch unrelated"},
            {"id": "blind", "depends_on": ["report"], "allow_failure": true, "run": "cat $INPUTS/* > blind"},
            {"id": "publish", "depends_on": ["report", "unrelated", "blind"], "run": "cp $INPUTS/report README"},
        ]),
    );
    assert_has(&run.exits(1).stdout, "came from a model");
    assert!(project.path("unrelated").exists() && !project.path("README").exists());
    assert_eq!(project.read("blind"), "");
}

#[test]
fn expressions_choose_by_the_values_that_commands_act_on() {
    let model = Model::always("unused");
    let project = Project::new(&model).with_env("POSTGRES_PASSWORD", "my-app");
    project.config(ALLOW_ALL).write("my-app.txt", "").write("my-app.log", "").write("b.txt", "");
    let steps = json!([
        {"id": "a", "run": "ls *.txt *.log"},
        {"id": "by-when", "depends_on": ["a"], "for_each": "steps.a.lines", "when": "item != 'my-app.txt'", "run": "rm \"$ITEM\""},
        {"id": "by-list", "depends_on": ["a"], "for_each": "steps.a.lines | select('eq', 'my-app.txt')", "run": "echo kept > \"$ITEM\""},
        {"id": "never", "depends_on": ["a"], "when": "'my-app.txt' not in steps.a.output", "run": "touch never"},
    ]);
    let run = run_plan(&project, &steps).success();
    assert_eq!(project.read("my-app.txt"), "kept\n");
    assert!(["my-app.log", "b.txt", "never"].iter().all(|name| !project.path(name).exists()));
    assert!(!run.stdout.contains("my-app.log"));
    assert!(run.events("plan_step_listed").iter().all(|it| !it.to_string().contains("my-app")));
}

#[test]
fn a_secret_is_masked_however_it_is_quoted_and_wherever_its_file_is() {
    let (model, project) = calling(vec![
        shell(r#"export -p; printf '%q\n' "$DB_PASSWORD"; set -x; : "$DB_PASSWORD""#),
        shell(r#"echo "PG_PASSWORD: $PG_PASSWORD""#),
        shell("cat .env* vendor/app/.env ../.env"),
        shell("tail -n +2 fixture.txt; sed -n 2p deploy; sed -n 2p ci_key"),
    ]);
    let project =
        project.with_env("DB_PASSWORD", "LEAK$$'w\"0 rd!").with_env("PG_PASSWORD", "LEAKY");
    let files = [".env-prod", ".env_prod", ".env~", ".env.bak", "vendor/app/.env", "../.env"];
    for (number, file) in files.into_iter().enumerate() {
        project.write(file, format!("A_TOKEN=LEAK-number-{number}\n"));
    }
    project.write("../.git/HEAD", "").write(".env", "URL=mysql://u:LEAK/cd123@h/d\n");
    let key = |name: &str| private_key().replace("MIIE", &format!("LEAK{name}"));
    project.write("fixture.txt", key("a")).write("ci_key", key("b"));
    act(project.write("deploy", key("c")).write("deploy.pub", "")).success();
    assert_nowhere("LEAK", &model, &project);
    assert_has(&results(&model)[2], "URL=mysql://u:[hidden:URL:");
}

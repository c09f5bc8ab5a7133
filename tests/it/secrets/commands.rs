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

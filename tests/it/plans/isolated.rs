//! Steps and items that work in copies of the project.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::system::has_bubblewrap;
use crate::support::{Gate, Model, Project, Reply, Request, wait_until};

/// Commands can write beside the project, to signal and to count.
const BESIDE: &str = "sandbox: {write: [../beside]}\nrunners: {local: {slots: 4}}";

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Confined {
    Sandboxed,
    Approved,
    WithoutBubblewrap,
}

pub fn project(model: &Model, how: Confined, steps: &str) -> Project {
    let mut project = Project::new(model);
    let shell = if how == Confined::Sandboxed { "sandboxed" } else { "allow" };
    project
        .steps(steps)
        .config(&format!("permissions: {{shell: {shell}, write: allow}}\n{BESIDE}"));
    project.write("../beside/log", "").by_hand("seq 20 >lines");
    if how == Confined::WithoutBubblewrap {
        let broken = project.write_home("bin/bwrap", "#!/bin/sh\nexit 1").home.join("bin/bwrap");
        std::fs::set_permissions(&broken, PermissionsExt::from_mode(0o755)).unwrap();
        let path = format!("{}/bin:{}", project.home.display(), project.env["PATH"].display());
        project = project.with_env("PATH", path);
    }
    let beside = project.root.parent().unwrap().join("beside");
    project.with_env("BESIDE", beside)
}

pub fn commands(steps: &str) -> Project {
    project(&Model::always("no"), Confined::Approved, steps)
}

pub fn each_way() -> Vec<Confined> {
    let mounted =
        [Confined::Sandboxed, Confined::Approved].into_iter().filter(|_| has_bubblewrap());
    mounted.chain([Confined::WithoutBubblewrap]).collect()
}

fn diff(project: &Project, rest: &[&str]) -> String {
    let id = project.plans().pop().unwrap()["plan_id"].as_str().unwrap().to_owned();
    project.run(&[&["diff", &id], rest].concat()).success().stdout
}

#[test]
fn items_see_only_their_own_changes_and_only_those_that_pass_are_merged() {
    const STEPS: &str = r#"steps:
  - id: each
    for_each: [2, 9, 16]
    isolate: true
    attempts: 1
    run: |
      sed -i "s/^$ITEM$/item $ITEM/" lines; mkdir -p made; echo $ITEM >made/$ITEM; touch $BESIDE/$ITEM
      until [ -e $BESIDE/2 -a -e $BESIDE/9 -a -e $BESIDE/16 ]; do sleep 0.02; done
      git add -A && git commit -qm item && git log --format=%s && git show --stat --format= | tail -1
      cat uncommitted node_modules/lib; pwd >$BESIDE/folder
      (echo x >node_modules/lib) 2>/dev/null || true
    check: test "$(grep -c item lines) $(ls made)" = "1 $ITEM" && test -s "$OUTPUT" && test $ITEM != 9"#;
    for how in each_way() {
        let project = project(&Model::always("no"), how, STEPS);
        project.write(".gitignore", "node_modules/\n").write("node_modules/lib", "shared\n");
        project.commit_all().write("uncommitted", "mine\n");
        let git = || project.by_hand("find .git -type f | sort | xargs cksum");
        let (before, run) = (git(), project.run_steps(&[]).exits(1));
        let is_mounted = how != Confined::WithoutBubblewrap;
        assert_eq!(run.stderr.matches("at another path").count(), usize::from(!is_mounted));
        assert_eq!(
            project.read("../beside/folder").trim() == project.root.to_str().unwrap(),
            is_mounted
        );
        assert!(!is_mounted || project.read("node_modules/lib") == "shared\n", "{how:?}");
        assert_eq!(
            project.by_hand("grep item lines; ls made"),
            "item 2\nitem 16\n16\n2\n",
            "{how:?}"
        );
        assert_eq!(git(), before, "{how:?}");
        project
            .on_plan("result", &["each", "--item", "2"])
            .stdout_has("item\nfirst\n 3 files changed")
            .stdout_has("mine\n");

        assert!(diff(&project, &["each", "--item", "9"]).contains("-9\n+item 9\n"));
        assert!(
            !diff(&project, &[]).contains("item 9") && diff(&project, &[]).contains("+item 16")
        );
        let id = project.plans()[0]["plan_id"].as_str().unwrap().to_owned();
        project.run(&["undo", &id, "each", "--item", "2"]).success();
        assert_eq!(project.by_hand("grep item lines; ls made"), "item 16\n16\n");

        project.run(&["plan", "prune", "--failed"]).success();
        assert_eq!(project.by_hand("find .reyn $HOME -name copies -o -name changes"), "");
    }
}

#[test]
fn a_worktree_and_a_project_inside_a_repository_get_a_git_folder_of_their_own() {
    const STEPS: &str = "steps: [{id: a, isolate: true, run: 'echo 21 >>lines; git commit -qm own lines; git log --format=%s; git ls-files --full-name lines'}]";
    for how in each_way() {
        for (set_up, path) in [
            (
                "mkdir ../main; mv .git * ../main; cd ../main; git worktree add -q ../project",
                "lines",
            ),
            (
                "mv .git ..; git rm -rq --cached ..; git add .; git commit -q --amend -m first",
                "project/lines",
            ),
        ] {
            let mut project = project(&Model::always("no"), how, STEPS);
            project.commit_all().by_hand(set_up);
            // A repository that holds the home folder is not the project's.
            let home = tempfile::tempdir().unwrap();
            project.env.insert("HOME".into(), home.path().into());
            assert_eq!(
                project.run_steps(&[]).success().stdout.trim(),
                format!("own\nfirst\n{path}"),
                "{how:?}"
            );
            assert_eq!(project.by_hand("git log --format=%s; tail -1 lines"), "first\n21\n");
        }
    }
}

#[test]
fn items_that_conflict_run_once_more_while_other_merges_wait() {
    let project = commands(
        r"steps:
  - id: each
    for_each: [a, b, c, d]
    isolate: true
    run: |
      echo $ITEM >>lines; echo $ITEM >>$BESIDE/log
      until [ $(wc -l <$BESIDE/log) -ge 4 ]; do sleep 0.02; done",
    );
    project.run_steps(&[]).success();
    assert_eq!(
        project.by_hand("tail -n +21 lines | sort | xargs; wc -l <$BESIDE/log"),
        "a b c d\n7\n"
    );
}

#[test]
fn a_second_conflict_asks_and_no_marker_reaches_the_project() {
    let project = commands(
        r"steps:
  - id: a
    isolate: true
    run: |
      echo step >>lines; echo new >other; echo ran >>$BESIDE/log
      until rm $BESIDE/go 2>/dev/null; do sleep 0.02; done",
    );
    let running = project.spawn(&["plan", "run", "plan.yaml"]);
    for round in 1..=2 {
        wait_until("its run", || project.read("../beside/log").lines().count() == round);
        project.by_hand("echo mine >>lines; touch $BESIDE/go");
    }
    running.wait().exits(3).stderr_has("conflict again").stderr_has("reyn diff ");
    assert_eq!(project.by_hand("tail -n +21 lines; ls other 2>&- || true"), "mine\nmine\n");
    assert!(diff(&project, &["a"]).contains(" mine\n+step\n"));
    project.write("../beside/go", "").answer_only("conflict", "rerun").success();
    assert_eq!(project.by_hand("tail -n +21 lines; cat other"), "mine\nmine\nstep\nnew\n");
}

fn rounds(request: &Request) -> usize {
    request.contents("assistant").len().max(request.tool_results().len())
}

#[test]
fn a_models_tools_act_in_the_copy_and_it_redoes_only_the_files_that_conflict() {
    for how in each_way() {
        let gate = Gate::new();
        let held = gate.clone();
        let model = Model::start(move |request| {
            let root =
                request.text().split_once("ROOT=").unwrap().1.lines().next().unwrap().to_owned();
            let edit = |old| json!({"path": "lines", "old_string": old, "new_string": "step\n"});
            match (request.tool_results().len(), request.contains("could not be merged")) {
                (0, _) => Reply::tool("edit_file", &edit("20\n"))
                    .and_tool(
                        "write_file",
                        &json!({"path": format!("{root}/out/new.log"), "content": "kept"}),
                    )
                    .and_tool("write_file", &json!({"path": "node_modules/lib", "content": "x"}))
                    .and_tool("read_file", &json!({"path": "node_modules/lib"}))
                    .and_tool("grep", &json!({"pattern": "^step$"}))
                    .and_tool("shell", &json!({"command": "cat out/new.log"})),
                (6, false) => Reply::text("first").after(&held),
                (6, true) => Reply::tool("edit_file", &edit("mine\n")),
                _ => Reply::text("second"),
            }
        })
        .capable();
        let project = project(&model, how, "");
        project.write(".gitignore", "node_modules\n*.log\n").write("node_modules/lib", "shared\n");
        let step = json!({"id": "a", "description": format!("ROOT={}", project.root.display()), "isolate": true,
            "tools": ["read_file", "write_file", "edit_file", "grep", "shell"], "check": "grep -q step lines"});
        project.write("plan.yaml", json!({"goal": "g", "steps": [step]}).to_string());
        let running = project.spawn(&["plan", "run", "plan.yaml"]);
        let request = model.wait_for(|request| rounds(request) == 6);
        let results = request.tool_results();
        assert!(results[2].contains("read-only") && results[3].contains("shared"), "{results:?}");
        assert!(results[4].starts_with("lines:20:") && results[5] == "kept", "{results:?}");
        assert!(!project.read("lines").contains("step") && !project.path("out").exists());
        project.by_hand("sed -i 's/^20$/mine/' lines");
        gate.open();
        running.wait().success().stdout_has("second");
        assert_eq!(project.by_hand("tail -2 lines; cat out/new.log"), "19\nstep\nkept");
    }
}

#[test]
fn work_that_waits_for_an_approval_or_a_hint_goes_on_with_its_changes() {
    let model = Model::start(|request| {
        let item = if request.contains("ITEM-a") { "a" } else { "b" };
        let write =
            |path: String| Reply::tool("write_file", &json!({"path": path, "content": item}));
        match (request.tool_results().len(), request.contains("HINT")) {
            (0, _) => write(format!("{item}.1")),
            (1, true) => write(format!("{item}.2")),
            _ => Reply::text("done"),
        }
    });
    let project = project(
        &model,
        Confined::Approved,
        "steps: [{id: s, for_each: [a, b], description: 'ITEM-{{ item }}', tools: [write_file], isolate: true,
                  parallel: 1, attempts: 1, check: 'cat $ITEM.1 $ITEM.2 later'}]",
    );
    project.config("permissions: {shell: allow}").run_steps(&[]).exits(3);
    let question = project.run(&["inbox", "--json"]).json()[0]["id"].as_str().unwrap().to_owned();
    project.run(&["inbox", "answer", &question, "plan"]).exits(1);
    assert!(!project.path("a.1").exists() && diff(&project, &[]).contains("b/b.1"));
    project.write("later", "").by_hand("rm -r $XDG_DATA_HOME/reyn/projects/*/copies");
    project.on_plan("tell", &["HINT"]).success();
    assert_eq!(project.by_hand("cat a.1 a.2 b.1 b.2"), "aabb");
}

#[test]
fn what_a_killed_command_had_changed_is_kept_for_the_operators_answer() {
    let project = commands(
        "steps: [{id: a, isolate: true, run: 'echo 21 >>lines; echo ran >>$BESIDE/log; sleep 600'}]",
    );
    let running = project.spawn(&["plan", "run", "plan.yaml"]);
    wait_until("its run", || project.read("../beside/log") == "ran\n");
    running.kill();
    project.run(&["plan", "resume"]).exits(3);
    assert!(project.read("lines").ends_with("\n20\n") && diff(&project, &[]).contains("+21"));
    project.answer_only("unknown_outcome", "done").success();
    assert_eq!(project.by_hand("tail -2 lines; cat $BESIDE/log"), "20\n21\nran\n");
}

#[test]
fn a_killed_command_that_runs_again_lands_its_changes_once() {
    for is_idempotent in [false, true] {
        let run = "echo 21 >>lines; echo ran >>$BESIDE/log; test -e $BESIDE/go || sleep 600";
        let project = commands(&format!(
            "steps: [{{id: a, isolate: true, idempotent: {is_idempotent}, run: '{run}'}}]"
        ));
        let running = project.spawn(&["plan", "run", "plan.yaml"]);
        wait_until("its run", || project.read("../beside/log") == "ran\n");
        running.kill();
        let resumed = project.write("../beside/go", "").run(&["plan", "resume"]);
        if is_idempotent {
            resumed.success();
        } else {
            resumed.exits(3);
            project.answer_only("unknown_outcome", "rerun").success();
        }
        assert_eq!(project.by_hand("tail -2 lines; cat $BESIDE/log"), "20\n21\nran\nran\n");
    }
}

#[test]
fn a_retry_starts_from_the_project_and_not_from_the_failed_attempt() {
    let project =
        commands("steps: [{id: a, isolate: true, run: 'echo 21 >>lines; test -e ready'}]");
    project.run_steps(&[]).exits(1);
    project.write("ready", "").on_plan("retry", &["a"]).success();
    assert!(project.read("lines").ends_with("\n20\n21\n"));
    assert_eq!(diff(&project, &["a"]).matches("+21").count(), 1);
}

#[test]
fn what_cannot_be_isolated_is_refused_and_a_huge_project_fails_the_step() {
    for keys in ["skill: x", "agent: x", "tools: [mcp__s__t]", "tools: [run_skill]", "runner: far"]
    {
        let project =
            commands(&format!("steps: [{{id: a, description: d, isolate: true, {keys}}}]"));
        project
            .config("runners: {far: {launcher: [env]}}")
            .run_steps(&[])
            .exits(2)
            .stderr_has("has isolate");
    }
    let project = commands("steps: [{id: a, isolate: true, run: touch ran}]");
    project.config("permissions: {shell: allow}\nundo: {max_files: 1}");
    project.run_steps(&[]).exits(1).stderr_has("over 1 files (undo.max_files)");
    assert!(!project.path("ran").exists());
}

#[test]
fn a_new_copy_has_its_files_times_in_their_order() {
    let project = commands("steps: [{id: s, isolate: true, run: ls -t a b c}]");
    project.by_hand("touch -d 2003-01-01 a; touch -d 2001-01-01 b; touch -d 2002-01-01 c");
    assert_eq!(project.run_steps(&[]).success().stdout.trim(), "a\nc\nb");
}

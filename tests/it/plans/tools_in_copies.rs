//! Tools that work in the project work in an isolated copy, and test that copy.

use std::path::Path;

use serde_json::json;

use super::isolated::{Confined, each_way, project};
use crate::support::system::has;
use crate::support::{Model, Project};

/// One item mends `file` and one breaks it. Only the check can tell which.
fn only_the_sound_item_lands(project: &Project, how: Confined, file: &str, check: &str) {
    let steps = format!(
        "goal: g\nsteps: [{{id: a, for_each: [WRONG, RIGHT], parallel: 1, attempts: 1, isolate: true, run: 'sed -i s/RIGHT/$ITEM/ {file}; touch $ITEM', check: {check:?}}}]"
    );
    let run = project.write("plan.yaml", steps).run_steps(&[]).exits(1);
    assert!(
        project.path("RIGHT").exists() && !project.path("WRONG").exists(),
        "{how:?}: {}",
        run.stderr
    );
}

fn empty(how: Confined) -> Project {
    project(&Model::always("no"), how, "")
}

#[test]
fn a_check_that_a_deeper_file_leads_to_the_original_does_not_pass() {
    let project = empty(Confined::WithoutBubblewrap);
    let setting = format!("ROOT={}\n", project.root.display());
    project.write("word", "RIGHT").write("test.sh", ". ci/paths; grep -q RIGHT $ROOT/word");
    let steps =
        json!([{"id": "a", "isolate": true, "run": "echo WRONG >word", "check": "sh test.sh"}]);
    project.write("ci/paths", &setting).steps(&format!("steps: {steps}"));
    project.run_steps(&[]).exits(1).stderr_has("ci/paths holds the path");
    assert_eq!(project.read("word"), "RIGHT");

    let outside = project.write_home("test.sh", &setting).home.join("test.sh");
    let steps = json!([{"id": "a", "isolate": true, "run": "true", "check": format!("sh {}", outside.display())}]);
    project
        .steps(&format!("steps: {steps}"))
        .run_steps(&[])
        .exits(1)
        .stderr_has("in the project itself");

    // A file that the check does not read leads it nowhere.
    project.write("ci/paths", "ROOT=.\n").write("ci/unused", &setting);
    only_the_sound_item_lands(&project, Confined::WithoutBubblewrap, "word", "sh test.sh");
}

#[test]
fn vitest_with_a_config_file_tests_the_copys_workspace_package() {
    let installed = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/tools/node_modules");
    if !has(&format!("test -d '{}/vitest'", installed.display())) {
        return;
    }
    for how in each_way() {
        let project = empty(how);
        project
            .write(".gitignore", "node_modules\n")
            .write("package.json", r#"{"type": "module"}"#)
            .write("vitest.config.js", "import {defineConfig} from 'vitest/config'; export default defineConfig({})")
            .write("packages/own/package.json", r#"{"name": "own", "type": "module", "main": "index.js"}"#)
            .write("packages/own/index.js", "export const word = 'RIGHT'")
            .write("a.test.js", "import {expect, test} from 'vitest'; import {word} from 'own'; test('it', () => expect(word).toBe('RIGHT'))")
            .by_hand(&format!("cp -a '{}' .; ln -s ../packages/own node_modules/own", installed.display()));
        only_the_sound_item_lands(
            &project,
            how,
            "packages/own/index.js",
            "node_modules/.bin/vitest run",
        );
    }
}

#[test]
fn pytest_with_an_editable_install_tests_the_copy() {
    const PYTHON: &str = "/usr/bin/python3";
    if !has(&format!("{PYTHON} -c 'import ensurepip, pytest, setuptools, wheel'")) {
        return;
    }
    // setuptools installs the first as a path, and the second as a finder.
    for (folder, how) in
        each_way().into_iter().flat_map(|how| [("src/own", how), ("lib/code", how)])
    {
        let project = empty(how);
        let layout = if folder == "src/own" {
            ""
        } else {
            "[tool.setuptools]\npackages = ['own']\npackage-dir = {own = 'lib/code'}"
        };
        project
            .write("pyproject.toml", format!("[project]\nname = 'own'\nversion = '1'\n{layout}"))
            .write(format!("{folder}/__init__.py"), "WORD = 'RIGHT'")
            .write("tests/test_it.py", "import own\ndef test_it(): assert own.WORD == 'RIGHT'")
            .by_hand(&format!(
                "{PYTHON} -m venv --system-site-packages --without-pip .venv; .venv/bin/python -m pip install -q --no-index --no-build-isolation -e ."
            ));
        only_the_sound_item_lands(
            &project,
            how,
            &format!("{folder}/__init__.py"),
            ".venv/bin/python -m pytest -q tests",
        );
    }
}

#[test]
fn cargo_tests_the_copy_and_its_build_stays_behind() {
    let programs = Path::new(env!("CARGO")).parent().unwrap();
    for how in each_way() {
        let project = empty(how);
        let path = format!("{}:{}", project.env["PATH"].display(), programs.display());
        let project = project.with_env("PATH", path).with_env("RUSTC", programs.join("rustc"));
        project
            .write("Cargo.toml", "[package]\nname = 'own'\nedition = '2021'\n[workspace]")
            .write("src/lib.rs", "#[test] fn it() { assert!(\"RIGHT\".starts_with('R')) }");
        only_the_sound_item_lands(
            &project,
            how,
            "src/lib.rs",
            &format!("{} test -q --offline --lib", env!("CARGO")),
        );
        assert!(!project.path("target").exists());
    }
}

#[test]
fn submodules_work_whether_or_not_they_are_checked_out() {
    const SET_UP: &str = "git config --global protocol.file.allow always
        git init -q ../beside/lib; echo RIGHT >../beside/lib/word; git -C ../beside/lib add .
        git -C ../beside/lib -c user.name=a -c user.email=a@example.com commit -qm lib
        git submodule add -q $BESIDE/lib lib; git submodule add -q $BESIDE/lib later; git commit -qm both
        git submodule deinit -q later; rm -rf .git/modules/later";
    for how in each_way() {
        let project = empty(how);
        project.commit_all().by_hand(SET_UP);
        let check = "git submodule update --init && git -C lib log -1 --format=%s && cmp lib/word later/word";
        only_the_sound_item_lands(&project, how, "lib/word", check);
        let fetching = "goal: g\nsteps: [{id: a, isolate: true, run: 'git submodule update --init; cp later/word copied'}]";
        project
            .write("plan.yaml", fetching)
            .run_steps(&[])
            .success()
            .stderr_has("later was checked out only in");
        assert_eq!(project.by_hand("cat copied; ls -A later; git status >/dev/null"), "RIGHT\n");
        project.write(
            "plan.yaml",
            fetching.replace("cp later/word copied", "sleep 0.02; echo >>later/word"),
        );
        project.run_steps(&[]).exits(1).stderr_has("cannot carry over what it did to later/word");
    }
}

#[test]
fn an_lfs_file_can_be_checked_out() {
    if !has("git lfs version") {
        return;
    }
    for how in each_way() {
        let project = empty(how);
        project.commit_all().write("word", "RIGHT\n");
        project.by_hand("git lfs install --local; git lfs track '*.bin'; cp word a.bin; git add .; git commit -qm lfs");
        only_the_sound_item_lands(
            &project,
            how,
            "word",
            "rm a.bin; git checkout a.bin; cmp word a.bin",
        );
    }
}

#[test]
fn a_sparse_checkout_and_a_repository_named_by_a_variable_work() {
    const ADDING: &str = "goal: g\nsteps: [{id: a, isolate: true, run: 'echo 21 >>lines; git add lines; git sparse-checkout list || true; git status -s -uno'}]";
    for how in each_way() {
        let sparse = empty(how);
        sparse.write("in/a", "").write("out/b", "").write("plan.yaml", ADDING).commit_all();
        sparse.by_hand("git sparse-checkout set in");
        assert_eq!(sparse.run_steps(&[]).success().stdout.trim(), "in\nM  lines", "{how:?}");

        for git_dir in [".git", "../beside/git"] {
            let named = empty(how);
            named
                .write("plan.yaml", ADDING)
                .commit_all()
                .by_hand(&format!("test -e {git_dir} || mv .git {git_dir}"));
            let (git_dir, root) = (named.path(git_dir), named.root.clone());
            let named = named.with_env("GIT_DIR", git_dir).with_env("GIT_WORK_TREE", root);
            assert_eq!(named.run_steps(&[]).success().stdout.trim(), "M  lines", "{how:?}");
            assert_eq!(named.by_hand("git status -s -uno"), " M lines\n", "{how:?}");
        }
    }
}

//! The temporary folders of units.

use std::path::Path;

use super::{Bench, answer, question, shell};
use crate::support::system::has_bubblewrap;
use crate::support::{Model, Project};

/// Each writes its name to `FILE`, waits until the other has, and keeps what it then finds there.
const RIVALS: &str = r#"steps:
  - id: a
    for_each: [one, two]
    isolate: true
    run: |
      echo "$ITEM" > FILE; touch ~/meet/"$ITEM"
      until [ -e ~/meet/one -a -e ~/meet/two ]; do sleep 0.02; done
      cp FILE "$ITEM.txt"
    check: grep -qx "$ITEM" FILE"#;

fn assert_apart(file: &str, permission: &str) {
    let project = Project::new(&Model::always("no"));
    project.write_home("meet/here", "").steps(&RIVALS.replace("FILE", file));
    project.config(&format!(
        "permissions: {{shell: {permission}}}\nrunners: {{local: {{slots: 2}}}}\nsandbox: {{write: [~/meet]}}"
    ));
    project.run_steps(&[]).success();
    assert_eq!([project.read("one.txt"), project.read("two.txt")], ["one\n", "two\n"]);
}

#[test]
fn each_item_has_its_own_tmpdir_until_its_check_has_run() {
    assert_apart("$TMPDIR/new", "allow");
    if has_bubblewrap() {
        assert_apart("$TMPDIR/new", "sandboxed");
    }
}

#[test]
fn isolated_items_do_not_share_tmp() {
    if has_bubblewrap() {
        let file = format!("/tmp/new-{}", fastrand::u64(..));
        assert_apart(&file, "allow");
        assert!(!Path::new(&file).exists());
    }
}

#[test]
fn isolated_work_reads_what_it_names_in_the_real_tmp() {
    let project = Project::new(&Model::always("no"));
    let given = tempfile::NamedTempFile::new_in("/tmp").unwrap();
    project.write(given.path(), "given");
    let path = given.path().display();
    project.steps(&format!("steps: [{{id: a, isolate: true, run: cat {path}}}]"));
    project.run_steps(&[]).success().stdout_has("given");
}

#[test]
fn a_tmpdir_lasts_over_a_question_and_goes_with_its_step() {
    let bench = Bench::new("");
    let calls = [shell("echo $TMPDIR > $TMPDIR/note"), shell("cat $TMPDIR/note")];
    let first = question(&bench.start(&calls).wait().exits(3));
    let second = question(&answer(&bench.project, &first, "allow").exits(3));
    let folder = bench.answer(&second, "allow");
    assert!(folder.starts_with('/') && !Path::new(folder.trim_end()).exists(), "{folder}");
}

#[test]
fn a_kept_tmpdir_goes_when_its_plan_is_discarded() {
    let bench = Bench::new("");
    let calls = [shell("touch $TMPDIR/note; printf $TMPDIR > named"), shell("true")];
    let first = question(&bench.start(&calls).wait().exits(3));
    answer(&bench.project, &first, "allow").exits(3);
    let folder = bench.project.read("named");
    assert!(Path::new(&folder).exists());
    bench.project.on_plan("discard", &[]).success();
    assert!(!Path::new(&folder).exists());
}

#[test]
fn a_command_through_a_launcher_has_its_own_tmpdir() {
    let project = Project::new(&Model::always("no"));
    let base = project.write_home("tmp/here", "").home.join("tmp");
    let project = project.with_env("TMPDIR", &base);
    project.steps(
        "steps:
  - {id: near, runner: near, run: touch $TMPDIR/note, check: test -e $TMPDIR/note}
  - {id: far, runner: far, depends_on: [near], run: 'touch $TMPDIR/note; printf $TMPDIR > named'}",
    );
    // As on another machine, the second finds none of this one's folders.
    project.config(
        r#"permissions: {shell: allow}
runners:
  near: {launcher: [env]}
  far: {launcher: [sh, -c, 'rm -rf "$TMPDIR"/reyn-*; exec "$@"', far]}"#,
    );
    project.run_steps(&[]).success();
    let folder = project.read("named");
    assert!(Path::new(&folder).starts_with(base) && !Path::new(&folder).exists(), "{folder}");
}

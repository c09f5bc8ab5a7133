//! The project's folder is renamed while a step runs.

use std::fs;

use super::{ALLOW_ALL, Bench, assert_has, shell, write};
use crate::support::wait_until;

#[test]
fn later_calls_act_and_are_guarded_at_the_new_place() {
    let mut bench = Bench::new("");
    bench.project.write("mine.yaml", ALLOW_ALL).write("made/.keep", "");
    bench.project.flags.extend(["--config".into(), "mine.yaml".into()]);
    let (old, new) = (bench.project.root.clone(), bench.project.root.with_file_name("moved"));
    let _running = bench.start(&[
        shell("touch started; until [ -e go ]; do sleep 0.01; done"),
        write("made/by/tool", "x"),
        shell("touch made/by/shell"),
        write("mine.yaml", "permissions: {}"),
    ]);
    wait_until("the command", || old.join("started").exists());
    fs::rename(&old, &new).unwrap();
    fs::write(new.join("go"), "").unwrap();

    bench.model.wait_for_requests(2);
    assert_has(&bench.results()[3], "is refused");
    assert!(new.join("made/by/tool").exists() && new.join("made/by/shell").exists());
    assert!(!old.join("made").exists());
}

//! What scans see, and whose change they take it for.

use super::*;

#[test]
fn a_change_belongs_to_the_commands_that_ran_while_it_was_made() {
    let mut world = World::new();
    world.begin(1);
    world.sh("echo >first");
    world.begin(2);
    world.sh("echo >both");
    world.recorder.before_write(author(3), &ProjectPath::new("new/tool").unwrap());
    world.sh("mkdir new; echo >new/tool");
    world.recorder.after_write();
    world.end(1);
    world.sh("echo >second");
    world.end(2);
    world.sh("echo >users");
    world.command(4, "true");
    let changed = [1, 2, 3, 4].map(|turn| world.changed(turn).join(" "));
    assert_eq!(changed, ["both first", "both second", "new/tool", ""]);
    let refusal = world.undo(1).unwrap_err().to_string();
    assert!(refusal.starts_with("both changed while commands of turn 2 ran too"), "{refusal}");
    world.begin(5);
    world.undo(3).unwrap();
    world.end(5);
    assert!(!world.path("new").exists() && world.changed(5).is_empty());
}

#[test]
fn a_file_that_was_in_a_cache_is_not_taken_for_new() {
    let mut world = World::new();
    world.sh("echo vendor >.gitignore; touch go.mod; mkdir vendor; echo v >vendor/lib; sleep 0.02");
    world.command(1, "rm .gitignore");
    assert_eq!((world.changed(1), world.notes(1)), (vec![".gitignore".to_owned()], String::new()));
    world.undo(1).unwrap();
    assert_eq!(world.read("vendor/lib"), "v\n");
}

#[test]
fn a_repository_that_ignores_the_whole_project_hides_nothing_in_it() {
    let mut world = World::new();
    world.sh("mkdir .git p; echo '*' >.gitignore");
    world.project = Project::at(&world.path("p")).unwrap();
    world.restart();
    world.command(1, "echo x >p/f");
    assert_eq!(world.changed(1), ["f"]);
    assert!(world.patch(1).starts_with(b"diff --git a/p/f b/p/f\n"));
}

#[test]
fn tracking_comes_back_once_the_project_is_small_again() {
    let mut world = World::new();
    world.command(1, "echo >f");
    world.begin(2);
    world.sh("seq 1001 | xargs touch; mkfifo .gitignore");
    world.end(2);
    assert!(world.recorder.take_notices()[0].contains("over 1000 files"));
    assert_eq!(world.review().history.latest(), Some(WorkSelection::Turn(2)));
    assert!(world.undo(2).unwrap_err().to_string().contains("Commands were not tracked"));
    world.sh("seq 1001 | xargs rm");
    let is_tracked = |turn| {
        world.command(turn, &format!("sleep 0.05; echo {turn} >f"));
        world.changed(turn) == ["f"]
    };
    assert!((3..1000).any(is_tracked));
}

#[test]
fn a_project_that_holds_too_much_is_tracked_but_for_its_largest_files() {
    let mut world = World::new();
    world.sh("mkdir data; for name in $(seq 400); do seq 1000 >data/$name; done; seq 5000 >large; echo n >notes");
    assert_eq!(world.recorder.unkept(&LIMITS).unwrap(), [world.path("data"), world.path("large")]);
    world.command(1, "rm notes; seq 1200 >new");
    assert_eq!(world.changed(1), ["new", "notes"]);
    world.undo(1).unwrap();
    assert_eq!(world.read("notes"), "n\n");
}

#[test]
fn an_ignored_folder_with_too_many_files_leaves_the_rest_tracked() {
    let mut world = World::new();
    world.sh("echo images >.gitignore; mkdir images; cd images; seq 1500 | xargs touch");
    world.command(1, "echo >new");
    assert_eq!(world.changed(1), ["new"]);
    assert_eq!(world.recorder.unkept(&LIMITS).unwrap(), [world.path("images")]);
}

#[test]
fn only_caches_go_unrecorded_and_what_git_tracks_is_none() {
    let mut world = World::new();
    world.sh("git init -q --template=; printf '*.o\\nvendor\\ndeps\\n' >.gitignore; touch go.mod mix.exs; mkdir deps node_modules
              touch deps/own node_modules/own; git add -f deps node_modules");
    world.command(
        1,
        "mkdir -p __pycache__ target vendor web/node_modules; mkfifo pipe
         touch a.o b.pyc __pycache__/c target/CACHEDIR.TAG vendor/d web/node_modules/e deps/f node_modules/g",
    );
    assert_eq!(world.changed(1), ["a.o", "deps/f", "node_modules/g"]);
    assert_eq!(world.notes(1), "");
}

#[test]
fn a_folder_that_only_looks_like_a_cache_is_kept() {
    let mut world = World::new();
    world.sh("echo '*/' >.gitignore; mkdir vendor _build in-source tool later
              touch vendor/own _build/page in-source/main.c in-source/CMakeCache.txt tool/app.py tool/pyvenv.cfg later/own");
    let before = world.tree();
    world.command(1, "touch later/CACHEDIR.TAG .gitignore");
    world.command(2, "rm -r */");
    world.undo(2).and_then(|()| world.undo(1)).unwrap();
    assert_eq!(world.tree(), before);
}

#[test]
fn a_write_through_a_hard_link_or_into_a_swapped_folder_is_seen() {
    let mut world = World::new();
    world.sh("mkdir -p a/in b/in c; echo 1 >a/in/f; echo 2 >b/in/f; echo 3 >c/f");
    world.command(1, "true");
    world.command(2, "mv a old; mv b a; ln c/f link; echo more >>link");
    assert_eq!(world.changed(2), ["a/in/f", "b/in/f", "c/f", "link", "old/in/f"]);
    world.command(3, "echo again >>link; echo x >>a/in/f");
    assert_eq!(world.changed(3), ["a/in/f", "c/f", "link"]);
    world.command(4, "cp -al old stage; echo x >>stage/in/f; rm -r stage");
    assert_eq!(world.changed(4), ["old/in/f"]);
}

#[test]
fn a_write_through_a_hard_link_in_a_cache_is_seen() {
    let mut world = World::new();
    world.sh("mkdir -p node_modules/deep; touch a b c d e f");
    world.command(1, "true");
    world.command(2, "ln a node_modules/deep/a; echo x >>node_modules/deep/a");
    world.command(3, "mkdir -p node_modules/new/deep");
    world.command(4, "ln b node_modules/new/deep/b; echo x >>node_modules/new/deep/b");
    world.command(5, "mkdir .venv; ln c .venv/c; echo x >>.venv/c; rm .venv/c");
    world.command(6, "ln d d.pyc; echo x >>d.pyc");
    world.command(7, "ln e node_modules/e");
    world.command(8, "echo x >>node_modules/e");
    assert_eq!([2, 4, 5, 6, 8].map(|turn| world.changed(turn).concat()), ["a", "b", "c", "d", "e"]);
}

#[test]
fn a_project_that_is_made_inside_later_is_protected_while_it_is_there() {
    let mut world = World::new();
    world.sh("mkdir sub; touch a b c d");
    world.command(1, "true");
    world.sh("mkdir sub/.reyn");
    assert_eq!(world.recorder.unkept(&LIMITS).unwrap(), [world.project.root().join("sub/.reyn")]);
    world.sh("rmdir sub/.reyn");
    assert_eq!(world.recorder.unkept(&LIMITS), Ok(Vec::new()));
}

#[test]
fn what_changes_long_after_a_kill_is_not_the_commands() {
    let mut world = World::new();
    world.begin(1);
    world.sh("touch -t 202001010000 .reyn/changes/busy; echo mine >later");
    world.restart();
    assert_eq!(world.changed(1), [""; 0]);
    assert_eq!(world.notes(1), "Changed, but not recorded: later.");
}

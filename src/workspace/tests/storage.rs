//! What the record of changes takes on the disk, and what can be read there.

use std::collections::HashSet;

use super::*;
use crate::pack::{Pack, Storage};
use crate::version::Hash;

const VERSIONS: &str = ".reyn/changes/versions";

#[test]
fn a_file_that_grows_costs_what_was_added_and_outlasts_a_sweep() {
    let mut world = World::new();
    let mut log = String::new();
    for turn in 1..=160 {
        world.begin(turn);
        log.extend([format!("{turn:049}"), "\n".to_owned()]);
        fs::write(world.path("log"), &log).unwrap();
        world.end(turn);
    }
    let bytes = world.path(VERSIONS).metadata().unwrap().len();
    assert!(bytes < 12 * log.len() as u64, "{bytes}");
    world.recorder.forget(|author, _| author.jobs[0] < Job::Turn { turn: 100 }).unwrap();
    for turn in (100..=160).rev() {
        world.undo(turn).unwrap();
    }
    assert_eq!(world.read("log"), log[..99 * 50]);
}

#[test]
fn ignored_files_and_keys_cannot_be_read_in_the_record() {
    let mut world = World::new();
    world.sh("echo private >.gitignore; echo hunter-one >private; echo KEY=hunter-two >.env; echo plain-words >a");
    world.command(1, "echo hunter-three >>private; rm .env a");
    let stored = String::from_utf8_lossy(&fs::read(world.path(VERSIONS)).unwrap()).into_owned();
    assert!(stored.contains("plain-words") && !stored.contains("hunter"));
    world.undo(1).unwrap();
    assert_eq!([world.read("private"), world.read(".env")], ["hunter-one\n", "KEY=hunter-two\n"]);

    world.home = TempDir::new().unwrap();
    world.restart();
    world.command(2, "rm private");
    world.undo(2).unwrap();
    assert_eq!(world.read("private"), "hunter-one\n");
}

#[test]
fn releasing_space_keeps_what_is_wanted_and_what_that_is_made_from() {
    let world = World::new();
    let open = || {
        let file =
            fs::File::options().read(true).append(true).create(true).open(world.path("pack"));
        Pack::of(file.unwrap(), &user(&world.home))
    };
    let contents =
        [vec![1; 100_000], vec![2; 50_000], vec![2; 50_001], vec![3; 100_000], vec![4; 10]];
    let hashes = contents.each_ref().map(|content| Hash::of(content));
    let mut pack = open();
    for (at, content) in contents.iter().enumerate() {
        let like = at.checked_sub(1).map(|earlier| hashes[earlier]);
        pack.put(hashes[at], content, Storage { like, is_private: false }).unwrap();
    }
    pack.release(&HashSet::from([hashes[2], hashes[4]])).unwrap();
    pack.put(hashes[0], &contents[0][..], Storage::default()).unwrap();
    let mut pack = open();
    assert_eq!(hashes.map(|hash| pack.get(hash).is_ok()), [true, true, true, false, true]);
    #[cfg(target_os = "linux")]
    assert!(world.path("pack").metadata().unwrap().blocks() * 512 < 180_000);
}

#[test]
fn a_version_is_kept_once_and_goes_with_its_last_change() {
    let mut world = World::new();
    let size = |world: &World| world.path(".reyn/changes/versions").metadata().unwrap().len();
    world.sh("seq 1000 >a; cp a b; seq 999 >untouched");
    world.command(1, "cp a c");
    assert!(size(&world) < 2 * 4000);
    world.command(2, "seq 998 >d");
    world.recorder.forget(|author, _| *author == self::author(2)).unwrap();
    assert!(size(&world) < 4000);
    world.undo(1).unwrap();
    world.recorder.forget(|_, _| true).unwrap();
    assert!(!world.path(".reyn/changes").exists());
}

#[test]
fn the_record_outlives_its_deletion_and_a_torn_end() {
    let mut world = World::new();
    world.sh("echo old >a");
    world.command(1, "echo new >a; rm -r .reyn");
    world.sh("printf '{\"history\":[{\"cha' >>.reyn/changes/journal.jsonl; seq 30 >>.reyn/changes/versions");
    world.restart();
    world.command(2, "echo newer >a");
    world.restart();
    world.undo(2).and_then(|()| world.undo(1)).unwrap();
    assert_eq!(fs::read(world.path("a")).unwrap(), b"old\n");
}

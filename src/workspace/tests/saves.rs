//! The user saves files in the middle of a merge or an undo.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::*;
use crate::MergeOutcome;

const FILES: [&str; 4] = ["a", "ignored.txt", "gone", "sub/s"];

/// Adds a line at the start, as an editor would: in place, or by a rename.
fn save(path: &Path, line: &str, is_in_place: bool) {
    let content = format!("{line}\n{}", fs::read_to_string(path).unwrap_or_default());
    if is_in_place {
        fs::write(path, content).unwrap();
    } else {
        fs::write(path.with_extension("swap"), content).unwrap();
        fs::rename(path.with_extension("swap"), path).unwrap();
    }
}

/// Until the next call, the user saves a file at some of the points of a write. Gives those lines.
fn keep_saving(root: &Path, seed: u64) -> Rc<RefCell<Vec<String>>> {
    let (root, lines) = (root.to_owned(), Rc::new(RefCell::new(Vec::new())));
    let (saved, mut random) = (lines.clone(), Rng::with_seed(seed));
    MEANWHILE.set(Some(Box::new(move || {
        if saved.borrow().len() < 3 && random.u8(..8) == 0 {
            let line = format!("user{}", random.u64(..));
            save(&root.join(FILES[random.usize(..FILES.len())]), &line, random.bool());
            saved.borrow_mut().push(line);
        }
    })));
    lines
}

#[test]
fn no_save_is_lost_to_a_merge_or_an_undo_or_to_a_kill_in_one() {
    let (mut merged_again, mut conflicts, mut set_aside, mut killed) = (0, 0, 0, 0);
    for seed in 0..300 {
        let mut world = World::new();
        world.sh("echo 'ignored*' >.gitignore; mkdir -p sub/.git; for f in a ignored.txt gone sub/s; do seq 20 >$f; done");
        world.draft(1, "for f in a ignored.txt sub/s; do echo work >>$f; done; rm gone");
        let is_undo = seed % 2 == 0;
        if is_undo {
            world.merge(1).unwrap();
        }
        let saves = keep_saving(world.dir.path(), seed);
        FAULT.set((seed % 5 == 0).then_some((Fault::Kill, seed as usize / 10 % 20)));
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            if !is_undo {
                return world.merge(1).unwrap() == MergeOutcome::Done;
            }
            let undone = world.undo(1);
            assert!(matches!(undone, Ok(()) | Err(UndoError::Refused(_))), "{undone:?}");
            undone.is_ok()
        }));
        MEANWHILE.set(None);
        let was_killed = FAULT.take().is_none() && seed % 5 == 0;
        assert!(outcome.is_ok() || was_killed, "seed {seed}");
        world.restart();

        let (tree, saves) = (world.tree(), saves.take());
        let mut kept = users_lines(&tree);
        let is_whole = saves.iter().all(|line| kept.contains(line.as_bytes()));
        // Only where one file is saved on both sides of the swap can the saves not both stay.
        assert!(is_whole || saves.len() > 1, "seed {seed}: a save was lost");
        let removed = world.removed().into_iter().map(|(path, content)| (path, (0, content)));
        for file in removed {
            kept.extend(users_lines(&[file].into()));
        }
        assert!(
            saves.iter().all(|line| kept.contains(line.as_bytes())),
            "seed {seed}: a save was lost"
        );
        assert!(
            tree.keys().all(|path| !path.to_string_lossy().contains(".tmp")),
            "seed {seed}: {tree:?}"
        );

        let counts: BTreeSet<_> =
            ["a", "ignored.txt", "sub/s"].map(|it| world.read(it).matches("work").count()).into();
        if let Ok(is_done) = outcome {
            assert_eq!(counts, [usize::from(is_done != is_undo)].into(), "seed {seed}");
            merged_again += usize::from(is_done && !saves.is_empty());
            conflicts += usize::from(!is_done);
        } else {
            assert_eq!(counts.len(), 1, "seed {seed}: half of it is there");
            killed += 1;
        }
        set_aside += usize::from(!is_whole);
    }
    assert!(
        merged_again > 100 && conflicts > 15 && killed > 30 && set_aside < 20,
        "{merged_again}, {conflicts}, {killed}, {set_aside}"
    );
}

#[test]
fn a_line_added_after_a_kill_in_a_merge_does_not_double_the_works_line() {
    for point in 0..16 {
        let mut world = World::new();
        world.sh("seq 3 | tee a >b");
        world.draft(1, "echo work | tee -a a >>b");
        FAULT.set(Some((Fault::Kill, point)));
        let outcome = catch_unwind(AssertUnwindSafe(|| world.merge(1)));
        FAULT.set(None);
        world.sh("echo mine >>a");
        world.restart();
        let has_landed = outcome.is_ok() || world.read("b").contains("work");
        assert_eq!(
            world.read("a"),
            if has_landed { "1\n2\n3\nwork\nmine\n" } else { "1\n2\n3\nmine\n" },
            "{point}"
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_that_another_program_is_still_writing_is_not_replaced() {
    let mut world = World::new();
    world.sh("seq 20 >a");
    world.draft(1, "sed -i 1d a");
    let mut open = fs::File::options().append(true).open(world.path("a")).unwrap();
    assert!(world.merge(1).unwrap_err().to_string().contains("open for writing"));
    open.write_all(b"late\n").unwrap();
    drop(open);
    assert_eq!(world.merge(1).unwrap(), MergeOutcome::Done);
    assert!(world.read("a").starts_with("2\n") && world.read("a").ends_with("20\nlate\n"));
}

//! Random histories of edits, and a failure or a kill at every point of an undo.

use super::*;

#[test]
fn no_mix_of_edits_and_undos_loses_a_line_of_the_users_or_touches_git() {
    let (mut undone, mut merged, mut refused) = (0, 0, 0);
    for seed in 0..150 {
        let (mut world, mut random) = (World::new(), Rng::with_seed(seed));
        let root = world.dir.path().to_owned();
        fs::create_dir(world.path(".git")).unwrap();
        fs::write(world.path(".git/index"), "git's own").unwrap();
        let git =
            || [".git", ".git/index"].map(|it| root.join(it).metadata().unwrap().ctime_nsec());
        let (git_at_first, mut turns) = (git(), Vec::new());
        // The lines that a step has moved or copied, and which undoing that may so take away.
        let mut handled = std::collections::BTreeSet::new();
        for turn in 1..30 {
            let (before, path) = (world.tree(), pick(&mut random));
            match random.u8(..10) {
                0..3 => edit(&root, &mut random, "user", path),
                3..6 => {
                    world.begin(turn);
                    for _ in 0..random.u8(1..4) {
                        let path = pick(&mut random);
                        edit(&root, &mut random, "step", path);
                    }
                    if random.u8(..4) == 0 { world.restart() } else { world.end(turn) }
                }
                6 if world.path(path).symlink_metadata().is_ok_and(|found| found.is_file()) => {
                    world.recorder.before_write(author(turn), &ProjectPath::new(path).unwrap());
                    let old = fs::read(world.path(path)).unwrap();
                    fs::write(world.path(path), [b"step\n", &old[..]].concat()).unwrap();
                    world.recorder.after_write();
                }
                _ => {
                    let Some((turn, was, became)) = random.choice(&turns) else { continue };
                    let result = world.undo(*turn);
                    let after = world.tree();
                    if let Err(error) = result {
                        assert!(!matches!(error, UndoError::Io(_)), "seed {seed}: {error}");
                        assert_eq!(after, before, "seed {seed}: a refusal changed files");
                        refused += 1;
                        continue;
                    }
                    undone += 1;
                    merged += usize::from(before != *became);
                    assert!(before != *became || after == *was, "seed {seed}: not as it was");
                    let kept = users_lines(&after);
                    let mut lost = users_lines(&before);
                    lost.retain(|line| {
                        !kept.contains(line) && !handled.contains(&(*turn, line.clone()))
                    });
                    assert_eq!(lost.len(), 0, "seed {seed}: lost {lost:?}");
                    if random.bool() {
                        world.recorder.redo().unwrap();
                        assert_eq!(
                            world.tree(),
                            before,
                            "seed {seed}: undo and redo changed files"
                        );
                    }
                    continue;
                }
            }
            let after = world.tree();
            if !world.changed(turn).is_empty() {
                let is_moved = |(path, file): &(PathBuf, _)| {
                    let own = |tree: &Tree| {
                        users_lines(
                            &tree
                                .get_key_value(path)
                                .map(|(path, file)| (path.clone(), file.clone()))
                                .into_iter()
                                .collect(),
                        )
                    };
                    before.get(path) != Some(file) && !own(&after).is_subset(&own(&before))
                };
                let moved: Tree = after.clone().into_iter().filter(is_moved).collect();
                handled.extend(users_lines(&moved).into_iter().map(|line| (turn, line)));
                turns.push((turn, before, after));
            }
            assert_eq!(world.recorder.take_notices(), [""; 0], "seed {seed}");
        }
        assert_eq!(git(), git_at_first, "seed {seed}");
    }
    assert!(undone > 200 && merged > 100 && refused > 50, "{undone}, {merged}, {refused}");
}

#[test]
fn git_applies_the_patch_of_any_command() {
    let git_view = |mut tree: Tree| {
        tree.retain(|_, (mode, _)| *mode & 0o170_000 != 0o040_000);
        for (mode, _) in tree.values_mut() {
            *mode &= 0o170_100;
        }
        tree
    };
    for seed in 0..40 {
        let (mut world, copy, mut random) = (World::new(), World::new(), Rng::with_seed(seed));
        let mut edit_some = |root: &Path, count| {
            for _ in 0..count {
                let path = pick(&mut random);
                edit(root, &mut random, "line", path);
            }
        };
        edit_some(world.dir.path(), 12);
        world.sh(&format!("cp -a . {}", copy.dir.path().display()));
        world.begin(1);
        edit_some(world.dir.path(), 10);
        world.end(1);
        let mut git = Command::new("git");
        git.args(["apply", "--allow-empty", "--whitespace=nowarn"]).current_dir(&copy.dir);
        let mut git =
            git.env("GIT_CONFIG_GLOBAL", "/dev/null").stdin(Stdio::piped()).spawn().unwrap();
        git.stdin.take().unwrap().write_all(&world.patch(1)).unwrap();
        assert!(git.wait().unwrap().success(), "seed {seed}");
        assert_eq!(git_view(copy.tree()), git_view(world.tree()), "seed {seed}");
    }
}

#[test]
fn a_kill_or_a_failed_write_at_any_point_leaves_all_before_or_all_after() {
    for (fault, is_redo) in [Fault::Kill, Fault::OneWrite, Fault::EveryWrite]
        .map(|it| [(it, false), (it, true)])
        .concat()
    {
        for point in 0.. {
            let mut world = World::new();
            world.sh(
                "seq 20 >a; echo b >b; echo s >swap; mkdir -m 700 d e; echo c >d/c; echo f >e/f",
            );
            world.command(
                1,
                "echo 21 >>a; chmod +x a; rm -r b d e swap; ln -s a b; echo e >e; mkdir swap; echo n >swap/n",
            );
            world.sh("(echo mine; cat a) >new; cat new >a; rm new");
            let with = world.tree();
            world.undo(1).unwrap();
            let without = world.tree();
            assert!(without[Path::new("a")].1.starts_with(b"mine\n1\n") && without != with);
            let (before, after) = if is_redo { (without, with) } else { (with, without) };
            if !is_redo {
                world.recorder.redo().unwrap();
            }
            let act = |world: &mut World| {
                if is_redo { world.recorder.redo().map(drop) } else { world.undo(1) }
            };
            FAULT.set(Some((fault, point)));
            let outcome = catch_unwind(AssertUnwindSafe(|| act(&mut world)));
            FAULT.set(None);
            if matches!(outcome, Ok(Ok(()))) {
                assert!(point > 12, "only {point} points");
                assert_eq!(world.tree(), after);
                break;
            }
            if fault != Fault::OneWrite {
                world.restart();
            }
            let is_done = world.tree() == after;
            assert!(is_done || world.tree() == before, "{fault:?} at {point}: {:?}", world.tree());
            assert!(!is_done || fault == Fault::Kill, "{fault:?} at {point} reported a failure");
            assert_eq!(act(&mut world).is_ok(), !is_done, "{fault:?} at {point}");
            assert_eq!(world.tree(), after);
        }
    }
}

#[test]
fn ignored_files_are_undone_like_any_other_also_when_the_rules_change() {
    let mut world = World::new();
    world.sh("printf '.env\\nbuild/\\n*.log\\n' >.gitignore; echo key >.env; mkdir build; echo o >build/o");
    world.sh("echo l >old.log; echo old >conf; sleep 0.02");
    let before = world.tree();
    world.command(
        1,
        "echo '*.log' >.gitignore; mv old.log kept; mv .env conf; rm -r build; echo >new.log",
    );
    assert_eq!(
        world.changed(1),
        [".env", ".gitignore", "build/o", "conf", "kept", "new.log", "old.log"]
    );
    world.undo(1).unwrap();
    assert_eq!(world.tree(), before);
}

#[test]
fn what_cannot_be_put_back_in_its_place_is_put_under_removed() {
    let mut world = World::new();
    world.sh("echo '*.db' >.gitignore; echo rows >local.db; echo notes >grown; echo old >plain");
    world.command(1, "rm local.db; seq 5000 >grown; echo new >plain");
    world.sh("echo fresh >local.db");
    let summary = world.recorder.undo(&WorkSelection::Turn(1), &[]).unwrap().summary;
    assert!(summary.contains("earlier versions of grown, local.db"), "{summary}");
    assert_eq!([world.read("local.db"), world.read("plain")], ["fresh\n", "old\n"]);
    let removed = [("grown", "notes\n"), ("local.db", "rows\n"), ("plain", "new\n")];
    assert_eq!(world.removed(), removed.map(|(path, text)| (path.into(), text.into())));
}

#[test]
fn no_stored_path_leads_out_of_the_project() {
    for path in ["../x", "/etc/x", "a/../../x", ".reyn/x", "\0Li4veA=="] {
        assert!(ProjectPath::try_from(path.to_owned()).is_err(), "{path}");
    }
    let (mut world, outside) = (World::new(), World::new());
    world.sh("mkdir d; echo old >d/a");
    world.command(1, "rm d/a");
    world.sh(&format!("rmdir d; ln -s {} d", outside.dir.path().display()));
    assert!(matches!(world.undo(1), Err(UndoError::Refused(_))));
    assert_eq!(outside.tree(), Tree::new());
}

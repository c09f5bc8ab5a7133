//! Isolated copies: what they hold, and their merges.

use super::*;
use crate::{CopySettings, Doer, DraftingTool, MergeOutcome};

impl World {
    /// The folder of a copy for this turn, whose number is that of its lease too.
    pub fn lend(&mut self, turn: u64) -> PathBuf {
        let terms = CopySettings {
            limits: LIMITS,
            share: vec!["node_modules".into()],
            bubblewrap: None,
            git_dir: None,
        };
        self.recorder.lend(turn, &author(turn), &terms, false).unwrap().copy.root()
    }

    pub fn drafting(&mut self, turn: u64, work: impl FnOnce()) {
        self.using(turn, &DraftingTool::Command, work);
    }

    pub fn merge(&mut self, turn: u64) -> io::Result<MergeOutcome> {
        self.recorder.merge(&author(turn), Doer::Model)
    }

    fn using(&mut self, turn: u64, tool: &DraftingTool, work: impl FnOnce()) {
        let named = self.recorder.before_drafting(turn, tool).unwrap();
        work();
        self.recorder.after_drafting(turn, named).unwrap();
    }

    /// Runs `script` in a copy, and leaves that.
    pub fn draft(&mut self, turn: u64, script: &str) {
        let copy = self.lend(turn);
        self.drafting(turn, || sh_in(&copy, script));
        self.recorder.give_back(turn, true);
    }
}

#[test]
fn whatever_came_before_a_copy_is_the_project_and_its_merge_is_what_it_did() {
    let (mut merged, mut refused) = (0, 0);
    for seed in 0..60 {
        let (mut world, mut random) = (World::new(), Rng::with_seed(seed));
        let root = world.dir.path().to_owned();
        if seed % 6 == 0 {
            world.sh("git init -q --template=; echo '*.log' >.gitignore; seq 30 >kept.log; git add -f .; seq 5000 >large");
        }
        for turn in 1..16 {
            let mut edit_some = |root: &Path, mark, most| {
                for _ in 0..random.u8(..most) {
                    let path = pick(&mut random);
                    edit(root, &mut random, mark, path);
                }
            };
            edit_some(&root, "user", 4);
            let (mut copy, base) = (world.lend(turn), world.tree());
            assert_eq!(read_tree(&copy), base, "seed {seed}: not the project");
            world.drafting(turn, || edit_some(&copy, "step", 5));
            let drafted = read_tree(&copy);
            // It writes new files, and spoils those that the work has left alone.
            world.using(turn, &DraftingTool::Check, || {
                for path in ["report.xml", "a", "out/o"].map(Path::new) {
                    if drafted.get(path) == base.get(path) {
                        _ = fs::remove_file(copy.join(path));
                        if !copy.join(path).parent().unwrap().is_symlink() {
                            _ = fs::write(copy.join(path), "of the check");
                        }
                    }
                }
            });
            world.drafting(turn, || ());
            assert_eq!(read_tree(&copy), drafted, "seed {seed}: the check has left something");
            assert_eq!(world.tree(), base, "seed {seed}: the project was touched");
            if turn % 3 == 0 {
                world.restart();
                copy = world.lend(turn);
                assert_eq!(read_tree(&copy), drafted, "seed {seed}: its work was lost");
            }
            edit_some(&root, "user", 3);
            let before = world.tree();
            if turn % 5 == 0 {
                // It has failed.
            } else if world.merge(turn).unwrap() == MergeOutcome::Done {
                merged += 1;
                assert!(before != base || world.tree() == drafted, "seed {seed}: not its work");
                let (kept, old) = (users_lines(&world.tree()), users_lines(&base));
                let mut since = users_lines(&before).into_iter().filter(|line| !old.contains(line));
                assert!(since.all(|line| kept.contains(&line)), "seed {seed}: a line was lost");
                if world.tree() != before && turn % 2 == 0 {
                    world.undo(turn).unwrap();
                    assert_eq!(world.tree(), before, "seed {seed}: not undone");
                }
            } else {
                refused += 1;
                assert_eq!(world.tree(), before, "seed {seed}: a conflict changed files");
                world.recorder.give_back(turn, true);
                world.lend(turn);
            }
            world.recorder.give_back(turn, true);
        }
    }
    assert!(merged > 400 && refused > 20, "{merged}, {refused}");
}

#[test]
fn a_kill_or_a_failed_write_at_any_point_of_a_merge_leaves_all_before_or_all_after() {
    let prepared = || {
        let mut world = World::new();
        world.sh("seq 20 >a; echo b >b; echo s >swap; mkdir d e; echo c >d/c; echo f >e/f");
        world.draft(1, "echo 21 >>a; chmod +x a; rm -r b d e swap; ln -s a b; echo e >e; mkdir swap; echo n >swap/n");
        world.sh("(echo mine; cat a) >new; cat new >a; rm new");
        world
    };
    let mut whole = prepared();
    let before = whole.tree();
    assert_eq!(whole.merge(1).unwrap(), MergeOutcome::Done);
    let after = whole.tree();
    let lines = &after[Path::new("a")].1;
    assert!(lines.starts_with(b"mine\n1\n") && lines.ends_with(b"20\n21\n"));
    for fault in [Fault::Kill, Fault::OneWrite, Fault::EveryWrite] {
        for point in 0.. {
            let mut world = prepared();
            FAULT.set(Some((fault, point)));
            let outcome = catch_unwind(AssertUnwindSafe(|| world.merge(1)));
            FAULT.set(None);
            if fault != Fault::OneWrite {
                world.restart();
            }
            assert!([&before, &after].contains(&&world.tree()), "{fault:?} at {point}");
            assert_eq!(world.merge(1).unwrap(), MergeOutcome::Done);
            assert_eq!(world.tree(), after, "{fault:?} at {point}");
            if matches!(outcome, Ok(Ok(_))) {
                assert!(point > 12, "only {point} points");
                break;
            }
        }
    }
}

#[test]
fn the_next_item_finds_the_project_and_only_the_checked_caches_of_the_last() {
    let mut world = World::new();
    world.sh("printf '.env\\n*.log\\nbuild/\\ntarget/\\nnode_modules/\\n' >.gitignore; echo key >.env
              mkdir -p build web/node_modules env; touch build/old web/node_modules/lib env/pyvenv.cfg
              echo '*' >env/.gitignore; seq 5000 >large");
    world.draft(
        1,
        "echo mine >.env; mkdir target __pycache__; touch a.log build/o target/CACHEDIR.TAG",
    );
    assert_eq!(world.changed(1), [".env", "a.log", "build/o"]);
    let copy = world.lend(2);
    let names: Vec<_> = read_tree(&copy).into_keys().map(|it| it.display().to_string()).collect();
    assert_eq!(
        names.join(" "),
        ".env .gitignore build build/old env large target target/CACHEDIR.TAG web web/node_modules web/node_modules/lib"
    );
    assert!(copy.join("env/pyvenv.cfg").exists());
    assert_eq!(fs::read(copy.join(".env")).unwrap(), b"key\n");
}

#[test]
fn a_file_that_is_too_large_fails_the_merge_only_if_the_work_leaves_it_changed() {
    let mut world = World::new();
    world.sh("seq 5000 >large");
    let copy = world.lend(1);
    world.drafting(1, || sh_in(&copy, "seq 5000 >passing; echo a >a"));
    world.drafting(1, || sh_in(&copy, "rm passing"));
    assert_eq!((world.merge(1).unwrap(), world.read("a")), (MergeOutcome::Done, "a\n".into()));
    for (turn, script) in [(2, "echo more >>large"), (3, "gzip large"), (4, "cp large other")] {
        world.draft(turn, script);
        let before = world.tree();
        let refusal = world.merge(turn).unwrap_err().to_string();
        assert!(refusal.contains(if turn == 4 { "to other." } else { "to large" }), "{refusal}");
        assert_eq!(world.tree(), before);
    }
}

#[test]
fn a_check_that_formats_the_work_lands_with_it_and_its_own_files_do_not() {
    let mut world = World::new();
    world.sh("echo old >other");
    let copy = world.lend(1);
    world.drafting(1, || sh_in(&copy, "echo 'a  b' >work; echo kept >cleaned"));
    world.using(1, &DraftingTool::Check, || {
        sh_in(&copy, "echo 'a b' >work; echo >other; echo >report; rm cleaned");
    });
    assert_eq!(world.merge(1).unwrap(), MergeOutcome::Done);
    assert_eq!(["work", "other", "cleaned"].map(|it| world.read(it)), ["a b\n", "old\n", "kept\n"]);
    assert!(!world.path("report").exists());
}

#[test]
fn a_clash_of_by_products_is_no_conflict_and_one_of_data_is() {
    let mut world = World::new();
    world.sh("printf '*.log\\n*.csv\\n' >.gitignore");
    for turn in [1, 2] {
        let copy = world.lend(turn);
        let script = format!("echo {turn} | tee own{turn} test.log junit.xml >/dev/null");
        world.drafting(turn, || sh_in(&copy, &script));
        world.using(turn, &DraftingTool::Check, || {
            sh_in(&copy, &format!("sleep 0.02; echo {turn} >junit.xml"));
        });
    }
    world.draft(3, "echo 3 >>rows.csv");
    world.draft(4, "echo 4 >>rows.csv");
    let merges = [1, 2, 3, 4].map(|turn| world.merge(turn).unwrap());
    assert_eq!(
        merges,
        [
            MergeOutcome::Done,
            MergeOutcome::Done,
            MergeOutcome::Done,
            MergeOutcome::Conflict("rows.csv".into())
        ]
    );
    assert_eq!([world.read("junit.xml"), world.read("own2")], ["1\n", "2\n"]);
    assert!(world.recorder.take_notices()[0].contains("junit.xml, test.log"));
}

#[test]
fn work_that_a_check_formats_or_that_lies_among_build_output_is_no_by_product() {
    for (file, check) in
        [("pom.xml", "touch pom.xml"), ("dist/index.json", "true"), ("answers.out", "true")]
    {
        let mut world = World::new();
        world.sh(&format!("printf 'dist\\n*.out' >.gitignore; mkdir dist; echo first >{file}"));
        for turn in [1, 2] {
            let copy = world.lend(turn);
            world.drafting(turn, || sh_in(&copy, &format!("echo {turn} >>{file}")));
            world.using(turn, &DraftingTool::Check, || sh_in(&copy, check));
        }
        assert_eq!(
            [1, 2].map(|turn| world.merge(turn).unwrap()),
            [MergeOutcome::Done, MergeOutcome::Conflict(file.into())]
        );
    }
}

#[test]
fn without_mounts_links_lead_to_the_copy_and_land_leading_to_the_project() {
    let mut world = World::new();
    world.sh("echo old >a; ln -s $PWD/a old");
    world.draft(1, "echo new >a; grep -q new old; ln -s $PWD/a new");
    world.merge(1).unwrap();
    assert_eq!(
        ["old", "new"].map(|link| world.path(link).read_link().unwrap()),
        [world.path("a"), world.path("a")]
    );
}

#[test]
fn the_same_edit_is_a_conflict_for_commands() {
    let mut world = World::new();
    world.sh("(echo 0; seq 5 20) >counter");
    world.draft(1, "sed -i 1s/0/1/ counter");
    world.draft(2, "sed -i 1s/0/1/ counter; echo own >>counter");
    let merges = [1, 2].map(|turn| world.recorder.merge(&author(turn), Doer::Command).unwrap());
    assert_eq!(merges, [MergeOutcome::Done, MergeOutcome::Conflict("counter".into())]);
}

#[test]
fn the_same_edit_by_models_stays_while_any_of_them_does() {
    for order in [[1, 2, 3], [2, 1, 3], [3, 2, 1], [1, 3, 2]] {
        let mut world = World::new();
        world.sh("seq 30 >lines");
        let before = world.tree();
        for turn in 1..=3 {
            let own =
                if turn == 3 { String::new() } else { format!("sed -i 's/^{turn}0$/own/' lines") };
            world.draft(turn, &format!("sed -i '1i import' lines; echo helper >new; {own}"));
        }
        for turn in 1..=3 {
            assert_eq!(world.merge(turn).unwrap(), MergeOutcome::Done);
            assert_eq!(world.changed(turn), ["lines", "new"]);
        }
        for turn in order {
            let lines = world.read("lines");
            assert!(
                lines.starts_with("import\n1\n") && world.path("new").exists(),
                "{order:?}, {turn}"
            );
            world.undo(turn).unwrap();
            assert!(world.read("lines").contains(&format!("\n{turn}0\n")), "{order:?}");
        }
        assert_eq!(world.tree(), before, "{order:?}");
    }
}

#[test]
fn a_copy_stays_with_its_unit_across_a_restart_and_a_prune() {
    let mut world = World::new();
    world.sh("git init -q --template=; echo old >a; git add a; git commit -qm first");
    let copy = world.lend(1);
    world.drafting(1, || sh_in(&copy, "echo new >a; git stash -q"));
    world.recorder.give_back(1, false);
    world.restart();
    world.draft(2, "echo other >b");
    world.recorder.forget(|author, _| *author == self::author(2)).unwrap();
    assert_eq!(world.lend(1), copy);
    world.drafting(1, || sh_in(&copy, "git stash pop -q"));
    assert_eq!((world.merge(1).unwrap(), world.read("a")), (MergeOutcome::Done, "new\n".into()));
}

#[test]
fn drafts_outlast_their_copy_and_a_sweep_and_go_with_their_author() {
    let mut world = World::new();
    world.sh("echo old >a");
    let copy = world.lend(1);
    world.command(2, "echo other >a");
    world.recorder.forget(|author, _| *author == self::author(2)).unwrap();
    world.drafting(1, || sh_in(&copy, "echo new >a"));
    world.recorder.give_back(1, true);
    world.recorder.forget(|_, _| false).unwrap();
    assert!(!copy.exists() && world.patch(1).ends_with(b"-old\n+new\n"));
    assert_eq!(fs::read(world.lend(1).join("a")).unwrap(), b"new\n");
    world.recorder.give_back(1, true);
    world.recorder.forget(|_, _| true).unwrap();
    assert!(
        !world.path(".reyn/changes").exists()
            && !user(&world.home).copies_dir(&world.project).exists()
    );
}

//! Isolated copies: what they hold, and their merges.

use super::*;
use crate::workspace::{Merge, Terms};

impl World {
    /// The folder of a copy for this turn, whose number is that of its lease too.
    fn lend(&mut self, turn: u64) -> PathBuf {
        let terms = Terms { limits: LIMITS, share: vec!["node_modules".into()], bubblewrap: None };
        self.recorder.lend(turn, &author(turn), &terms, false).unwrap().copy.root()
    }

    fn drafting(&mut self, turn: u64, work: impl FnOnce()) {
        let named = self.recorder.before_drafting(turn, None).unwrap();
        work();
        self.recorder.after_drafting(turn, named).unwrap();
    }

    /// Runs `script` in a copy, and leaves that.
    fn draft(&mut self, turn: u64, script: &str) {
        let copy = self.lend(turn);
        self.drafting(turn, || sh_in(&copy, script));
        self.recorder.give_back(turn);
    }
}

#[test]
fn whatever_came_before_a_copy_is_the_project_and_its_merge_is_what_it_did() {
    let (mut merged, mut refused) = (0, 0);
    for seed in 0..60 {
        let (mut world, mut random) = (World::new(), Rng::with_seed(seed));
        let root = world.dir.path().to_owned();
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
            } else if world.recorder.merge(&author(turn)).unwrap() == Merge::Done {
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
                world.recorder.give_back(turn);
                world.lend(turn);
            }
            world.recorder.give_back(turn);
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
    assert_eq!(whole.recorder.merge(&author(1)).unwrap(), Merge::Done);
    let after = whole.tree();
    let lines = &after[Path::new("a")].1;
    assert!(lines.starts_with(b"mine\n1\n") && lines.ends_with(b"20\n21\n"));
    for fault in [Fault::Kill, Fault::OneWrite, Fault::EveryWrite] {
        for point in 0.. {
            let mut world = prepared();
            FAULT.set(Some((fault, point)));
            let outcome = catch_unwind(AssertUnwindSafe(|| world.recorder.merge(&author(1))));
            FAULT.set(None);
            if fault != Fault::OneWrite {
                world.restart();
            }
            assert!([&before, &after].contains(&&world.tree()), "{fault:?} at {point}");
            assert_eq!(world.recorder.merge(&author(1)).unwrap(), Merge::Done);
            assert_eq!(world.tree(), after, "{fault:?} at {point}");
            if matches!(outcome, Ok(Ok(_))) {
                assert!(point > 12, "only {point} points");
                break;
            }
        }
    }
}

#[test]
fn the_next_item_finds_only_caches_of_the_last_and_the_projects_ignored_files() {
    let mut world = World::new();
    world.sh("printf '.env\\n*.log\\nbuild/\\ntarget/\\nnode_modules/\\n' >.gitignore; echo key >.env
              mkdir -p build web/node_modules env; touch build/old web/node_modules/lib env/pyvenv.cfg
              echo '*' >env/.gitignore; seq 5000 >large");
    world.draft(
        1,
        "echo mine >.env; touch a.log; mkdir build target; touch build/o target/CACHEDIR.TAG",
    );
    assert_eq!(world.changed(1), [""; 0]);
    let copy = world.lend(2);
    let names: Vec<_> = read_tree(&copy).into_keys().map(|it| it.display().to_string()).collect();
    assert_eq!(
        names.join(" "),
        ".env .gitignore env large target target/CACHEDIR.TAG web web/node_modules"
    );
    assert!(copy.join("web/node_modules/lib").exists() && copy.join("env/pyvenv.cfg").exists());
    assert_eq!(fs::read(copy.join(".env")).unwrap(), b"key\n");
    world.drafting(2, || sh_in(&copy, "echo more >>large"));
    let refusal = world.recorder.merge(&author(2)).unwrap_err().to_string();
    assert_eq!(refusal, "it changed files over undo.max_file: large");
}

#[test]
fn drafts_outlast_their_copy_and_a_sweep_and_go_with_their_author() {
    let mut world = World::new();
    world.sh("echo old >a");
    let copy = world.lend(1);
    world.command(2, "echo other >a");
    world.recorder.forget(|author, _| *author == self::author(2)).unwrap();
    world.drafting(1, || sh_in(&copy, "echo new >a"));
    world.recorder.give_back(1);
    world.recorder.forget(|_, _| false).unwrap();
    assert!(!copy.exists() && world.patch(1).ends_with(b"-old\n+new\n"));
    assert_eq!(fs::read(world.lend(1).join("a")).unwrap(), b"new\n");
    world.recorder.give_back(1);
    world.recorder.forget(|_, _| true).unwrap();
    assert!(!world.path(".reyn/changes").exists() && !world.home.path().join("copies").exists());
}

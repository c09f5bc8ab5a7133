//! An isolated fan-out under kills, while the user goes on saving files. `REYN_SOAK_ITEMS` sets the
//! number of items, and the user saves five times for each.

use std::io::Write;
use std::time::Duration;
use std::{env, fs, thread};

use fastrand::Rng;

use crate::support::{Model, Project};

const FILES: usize = 4;
const SAVES_PER_ITEM: usize = 5;

/// Each item marks its own line, and the user writes above all of those or at the very end.
const STEPS: &str = r#"steps:
  - id: each
    for_each: ITEMS
    isolate: true
    idempotent: true
    parallel: 4
    run: sed -i "s/^line $ITEM\b.*/& done/" "shared/f$((ITEM % 4))"; echo $ITEM >"out/$ITEM"
    check: grep -q "^line $ITEM done$" "shared/f$((ITEM % 4))"; echo $ITEM >report.xml"#;

/// In one of the three ways of editors and shells.
fn save(project: &Project, number: usize, random: &mut Rng) {
    let path = project.path(format!("shared/f{}", random.usize(..FILES)));
    let line = format!("save {number}\n");
    match random.u8(..3) {
        0 => {
            fs::File::options()
                .append(true)
                .open(path)
                .unwrap()
                .write_all(line.as_bytes())
                .unwrap();
        }
        1 => fs::write(&path, line + &fs::read_to_string(&path).unwrap()).unwrap(),
        _ => {
            let swap = project.home.join("swap");
            fs::write(&swap, line + &fs::read_to_string(&path).unwrap()).unwrap();
            fs::rename(swap, path).unwrap();
        }
    }
}

#[test]
fn no_save_is_lost_while_isolated_items_land_under_kills() {
    let items: usize = env::var("REYN_SOAK_ITEMS").map_or(24, |items| items.parse().unwrap());
    let project = Project::new(&Model::always("no"));
    project.steps(&STEPS.replace("ITEMS", &format!("{:?}", (0..items).collect::<Vec<_>>())));
    project.write(".gitignore", "out/\n").write("out/.keep", "");
    for file in 0..FILES {
        let lines: Vec<_> =
            (file..items).step_by(FILES).map(|item| format!("-\n\nline {item}\n\n")).collect();
        project.write(format!("shared/f{file}"), lines.concat() + "end\n");
    }
    let landed = || fs::read_dir(project.path("out")).unwrap().count() - 1;
    let mut kills = 0;

    thread::scope(|scope| {
        let engine = scope.spawn(|| {
            let mut random = Rng::with_seed(3);
            let mut patience = 300;
            while project.plans().first().is_none_or(|plan| plan["status"] != "completed") {
                let is_new = project.plans().is_empty();
                let question = project.run(&["inbox", "--json"]).json().pop();
                let mut running = match &question {
                    _ if is_new => project.spawn(&["plan", "run", "plan.yaml"]),
                    Some(question) => project.spawn(&[
                        "inbox",
                        "answer",
                        question["id"].as_str().unwrap(),
                        "rerun",
                    ]),
                    None => project.spawn(&["plan", "resume"]),
                };
                let before = landed();
                thread::sleep(Duration::from_millis(random.u64(..patience)));
                kills += usize::from(running.is_running());
                let ended = running.kill();
                // A slow machine must still make progress.
                patience = if landed() > before { 300 } else { patience + patience / 2 };
                assert!(patience < 200_000, "{}", ended.stderr);
            }
        });
        // The saves keep pace with the items, so that they fall among the merges.
        let mut random = Rng::with_seed(5);
        for number in 0..items * SAVES_PER_ITEM {
            while number >= (landed() + 2) * SAVES_PER_ITEM && !engine.is_finished() {
                thread::sleep(Duration::from_millis(1));
            }
            thread::sleep(Duration::from_micros(random.u64(..8000)));
            save(&project, number, &mut random);
        }
    });

    let all = project.by_hand("cat shared/*");
    let count = |line: String| all.lines().filter(|other| *other == line).count();
    let lost: Vec<_> =
        (0..items * SAVES_PER_ITEM).filter(|number| count(format!("save {number}")) != 1).collect();
    assert_eq!(lost, [0; 0]);
    // A save that was read before a merge and written after it is the user's own overwriting.
    let overwritten = (0..items).filter(|item| count(format!("line {item}")) == 1).count();
    let done = (0..items).filter(|item| count(format!("line {item} done")) == 1).count();
    assert!(done + overwritten == items && overwritten <= items / 10 && landed() == items, "{all}");
    assert_eq!(project.by_hand("ls -A shared; ls *.xml 2>&- || true").lines().count(), FILES);
    println!(
        "{items} items, {kills} kills, {} saves, {overwritten} overwritten by a save",
        items * SAVES_PER_ITEM
    );
}

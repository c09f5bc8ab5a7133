//! What someone else writes between a job's read and its write stays.

use super::{ALLOW_ALL, Bench, assert_has, edit, read, shell, write};

const ADD: &str = "echo theirs >> note";

#[test]
fn a_write_over_an_unseen_change_is_refused() {
    for first in [read("note"), write("note", "one\n")] {
        let bench = Bench::new(ALLOW_ALL);
        bench.project.write("note", "one\n");
        // The last is in the reply that reads, and so was written without that.
        let [_, _, refused, text, blind] = bench.run([
            first,
            shell(ADD),
            write("./note", "mine\n"),
            read("note"),
            write("note", "mine\n"),
        ]);
        for own in &[refused, blind] {
            assert_has(own, "has changed since you read it; read it again");
        }
        assert_has(&text, "2\ttheirs");
        assert!(bench.project.read("note").ends_with("theirs\n"));
    }
}

#[test]
fn an_edit_goes_around_an_unseen_change_and_does_not_count_as_seeing_it() {
    let bench = Bench::new(ALLOW_ALL);
    bench.project.write("note", "one\n");
    let [_, _, edited, refused] =
        bench.run([read("note"), shell(ADD), edit("note", "one", "two"), write("note", "mine\n")]);
    assert_has(&edited, "other changes since you read it");
    assert_has(&refused, "has changed");
    assert_eq!(bench.project.read("note"), "two\ntheirs\n");
}

#[test]
fn a_line_added_while_the_approval_waits_stays() {
    let bench = Bench::new("");
    bench.project.write("note", "one\n");
    let asked =
        super::question(&bench.start(&[read("note"), write("note", "mine\n")]).wait().exits(3));
    bench.project.write("note", "one\ntheirs\n");
    assert_has(&bench.answer(&asked, "allow"), "has changed since you read it");
    assert_eq!(bench.project.read("note"), "one\ntheirs\n");
}

#[test]
fn a_file_that_has_gone_since_it_was_read_can_be_written() {
    let bench = Bench::new(ALLOW_ALL);
    bench.project.write("note", "one\n");
    bench.run([read("note"), shell("rm note"), write("note", "mine\n")]);
    assert_eq!(bench.project.read("note"), "mine\n");
}

//! `glob` and `grep`, as models really call them.

use serde_json::json;

use super::{Bench, Call, assert_has, glob, read, with};

const PAGE: &str = "app/(shop)/[id]/page.tsx";

fn grep(pattern: &str) -> Call<'static> {
    ("grep", json!({"pattern": pattern}))
}

#[test]
fn a_pattern_finds_its_file_however_it_is_written() {
    let bench = Bench::new("");
    let absolute = format!("{}/app/**/*.tsx", bench.project.root.display());
    let cases = [
        (PAGE, PAGE),
        ("./app/(shop)/[id]/*.tsx", PAGE),
        (r"app/\(shop\)/\[id\]/page.tsx", PAGE),
        ("app/*/[[]id[]]/*", PAGE),
        ("**/[id]/page.[jt]sx", PAGE),
        ("app/**/page.{js, tsx}", PAGE),
        ("*.@(jsx|tsx)", PAGE),
        ("*.jsx,*.tsx", PAGE),
        ("**.tsx", PAGE),
        ("app/**.tsx", PAGE),
        (&absolute, PAGE),
        ("app", PAGE),
        ("app/", PAGE),
        ("app/*", PAGE),
        ("[id]", PAGE),
        ("(shop)/*/page.tsx", PAGE),
        ("**/PAGE.tsx", PAGE),
        ("**/[...my-slug].js", "pages/[...my-slug].js"),
        ("**/{{name}}/*", "kit/{{name}}/a.py"),
        ("{kit/**/*.py,*.none}", "kit/{{name}}/a.py"),
        ("{./kit/**/*.py,./none}", "kit/{{name}}/a.py"),
        ("build/out.map", "build/out.map"),
        ("build/*", "build/out.map"),
        ("**/*.map", "build/out.map"),
        (".secret", ".secret"),
        (".reyn/outputs/*", ".reyn/outputs/1.txt"),
    ];
    bench.project.write(".gitignore", "build/\n.secret\n");
    for (_, path) in cases {
        bench.project.write(path, "needle");
    }
    for as_grep in [false, true] {
        let call =
            |pattern| if as_grep { with(grep("needle"), "glob", pattern) } else { glob(pattern) };
        for (result, (pattern, path)) in bench.run(cases.map(|case| call(case.0))).iter().zip(cases)
        {
            let found = result.lines().filter(|line| !line.starts_with('['));
            let found: Vec<_> = found.map(|line| line.trim_end_matches(":1:needle")).collect();
            assert_eq!(found, [path], "{pattern}: {result}");
        }
    }
}

#[test]
fn a_pattern_that_finds_nothing_says_why() {
    let bench = Bench::new("");
    bench.project.write("src/a1.rs", "needle");
    let results = bench.run([
        glob("*.py"),
        glob("scr/*.rs"),
        glob("/no-such-folder/**/*.rs"),
        glob("*.{rs"),
        glob("src/a{1..3}.rs"),
        glob(r"src\*.rs"),
        glob(r".*\.rs"),
        with(glob("*.py"), "path", "src/a1.rs"),
        with(grep("needle"), "path", "scr"),
        grep(r"hay\|needle"),
        with(grep("needle"), "glob", "*.py"),
        grep(r"needle\nnext"),
    ]);
    let causes = [
        "no file in . matches",
        "scr does not exist",
        "/no-such-folder does not exist",
        "not understood",
        "not understood",
        "not understood",
        "not understood",
        "no file in src/a1.rs matches",
        "scr does not exist",
        "write a|b",
        "nothing was searched",
        "cannot span lines",
    ];
    for (result, cause) in results.iter().zip(causes) {
        assert_has(result, cause);
    }
}

#[test]
fn grep_ignores_case_shows_context_and_lists_files() {
    let bench = Bench::new("");
    bench.project.write("src/a", "1\n2\nHit\r\n4\nhit\n6\n7\n8\nhit").write("tests/b", "hit\n");
    let [context, files, others, repeated] = bench.run([
        with(with(grep("^hit$"), "ignore_case", true), "context", 1),
        with(grep("hit"), "files_only", true),
        with(grep("hit"), "glob", "!src"),
        with(with(grep("hit"), "glob", "tests/*"), "path", "tests"),
    ]);
    let rows = "src/a-2-2 src/a:3:Hit src/a-4-4 src/a:5:hit src/a-6-6 -- src/a-8-8 src/a:9:hit -- \
        tests/b:1:hit";
    assert_eq!(context, rows.replace(' ', "\n"));
    assert_eq!(files, "src/a\ntests/b");
    assert_eq!([others, repeated], ["tests/b:1:hit"; 2]);
}

#[test]
fn grep_shows_the_text_around_each_match_in_a_huge_line() {
    let (bench, path) = (Bench::new(""), ".reyn/outputs/1.txt");
    // The first match lies across the edge of the first window.
    bench.project.write(path, format!("{0}<id=1>{0}<id=2>{0}\nid=3", "é".repeat(524_286)));
    let [found, anchored] = bench.run([
        with(grep(r"id=\d"), "path", ".reyn/outputs"),
        with(grep("^[é<]id|é$"), "path", path),
    ]);
    assert!(found.len() < 1200, "{found}");
    for part in ["é<id=1>é", "… [column 524288]", "<id=2>", "[column 1048580]", "1.txt:2:id=3"]
    {
        assert_has(&found, part);
    }
    assert!(
        anchored.lines().count() == 1 && anchored.ends_with("é [column 1572870]"),
        "{anchored}"
    );
}

#[test]
fn a_log_of_40_mb_is_read_and_searched() {
    let (bench, line) = (Bench::new(""), "x".repeat(999));
    bench.project.write("big.log", format!("{line}\n").repeat(40_000) + "needle\n");
    let [first, last, found] = bench.run([
        with(read("big.log"), "limit", 1),
        with(read("big.log"), "offset", 40_001),
        grep("needle"),
    ]);
    assert_eq!(first, format!("1\t{line}\n[lines 1-1; read on with offset 2]"));
    assert_eq!([last, found], ["40001\tneedle\n", "big.log:40001:needle"]);
}

#[test]
fn habits_from_other_tools_work_or_are_pointed_out() {
    let bench = Bench::new("");
    bench.project.write("src/a.rs", "fn main() {}\n");
    let [plain, class, as_path, foreign, decimal, elsewhere] = bench.run([
        grep("main("),
        grep(r"fn[^;\n]+main"),
        with(grep("main"), "path", "src/*.rs"),
        with(grep("main"), "include", "*.md"),
        with(read("src/a.rs"), "offset", 1.0),
        with(super::shell("rm a.rs"), "workdir", "src"),
    ]);
    let found = "src/a.rs:1:fn main() {}";
    assert_eq!(plain, format!("[the pattern was taken as plain text]\n{found}"));
    assert_eq!([class, as_path], [found; 2]);
    assert_has(&foreign, "\n[ignored: include; grep takes pattern, path (optional), glob");
    assert_eq!(decimal, "1\tfn main() {}\n");
    assert_has(&elsewhere, "start the command with cd");
}

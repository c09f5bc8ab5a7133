//! Files that are not UTF-8.

use super::{ALLOW_ALL, Bench, Call, assert_has, edit, read, with, write};

fn in_encoding<'a>(call: Call<'a>, label: &str) -> Call<'a> {
    with(call, "encoding", label)
}

fn bytes(bench: &Bench, path: &str) -> Vec<u8> {
    std::fs::read(bench.project.path(path)).unwrap()
}

#[test]
fn a_file_is_changed_only_in_the_encoding_that_is_named() {
    for (label, word, old, new) in [
        ("Shift_JIS", "日本", &b"\x93\xfa\x96\x7b\r\n"[..], &b"c\r\n\x93\xfa\x96\x7b!\r\n"[..]),
        ("latin-1", "café", b"caf\xe9\n", b"c\ncaf\xe9!\n"),
        ("utf-16", "é", b"\xfe\xff\0\xe9\0\n", b"\xfe\xff\0c\0\n\0\xe9\0!\0\n"),
        ("utf-16le", "é", b"\xe9\0\n\0", b"c\0\n\0\xe9\0!\0\n\0"),
    ] {
        let bench = Bench::new(ALLOW_ALL);
        bench.project.write("old", old).write("new", old);
        let [written, edited, text, ..] = bench.run([
            write("old", "x"),
            edit("old", "\n", "x"),
            in_encoding(read("new"), label),
            in_encoding(write("new", &format!("b\n{word}!\n")), label),
            in_encoding(edit("new", "b", "c"), label),
        ]);
        assert_has(&written, "set encoding");
        assert_has(&edited, "set encoding");
        assert_eq!(text, format!("1\t{word}\n"));
        assert_eq!([bytes(&bench, "old"), bytes(&bench, "new")], [old, new], "{label}");
    }
}

#[test]
fn a_read_in_the_wrong_encoding_says_so() {
    let bench = Bench::new("");
    bench.project.write("latin", b"caf\xe9");
    let [plain, unknown] = bench.run([read("latin"), in_encoding(read("latin"), "klingon")]);
    assert_has(
        &plain,
        "1\tcaf\u{fffd}\n[each \u{fffd} stands for bytes that are not UTF-8; set encoding",
    );
    assert_has(&unknown, "no encoding \"klingon\"");
}

#[test]
fn a_character_that_the_encoding_lacks_is_an_error() {
    let bench = Bench::new(ALLOW_ALL);
    for (label, lacking) in [("sjis", "😀"), ("sjis", "¥"), ("latin1", "€"), ("ascii", "é")] {
        let [result] = bench.run([in_encoding(write("new", &format!("a{lacking}")), label)]);
        assert_has(&result, &format!("{label} has no character \"{lacking}\""));
        assert!(!bench.project.path("new").exists());
    }
    bench.run([in_encoding(write("new", "€"), "windows-1252")]);
    assert_eq!(bytes(&bench, "new"), b"\x80");
}

#[test]
fn a_character_with_two_spellings_keeps_the_one_that_it_has() {
    let bench = Bench::new(ALLOW_ALL);
    // ≒ twice, first as NEC spells it.
    bench.project.write("signs", b"\x87\x90 a \x81\xe0\n");
    bench.run([in_encoding(edit("signs", "a", "日"), "cp932")]);
    assert_eq!(bytes(&bench, "signs"), b"\x87\x90 \x93\xfa \x81\xe0\n");
    bench.run([read("signs"), write("signs", "≒ b ≒\nc\n")].map(|it| in_encoding(it, "cp932")));
    assert_eq!(bytes(&bench, "signs"), b"\x87\x90 b \x81\xe0\nc\n");
}

#[test]
fn pythons_name_for_utf8_with_a_mark_writes_one() {
    let bench = Bench::new(ALLOW_ALL);
    bench.run([in_encoding(write("new.csv", "é"), "utf-8-sig")]);
    assert_eq!(bench.project.read("new.csv"), "\u{feff}é");
}

//! How programs write a value: in quotes, in an address, or in JSON that is itself inside JSON.

use std::collections::BTreeSet;

/// How often a spelling may be put into one more string, as each step with items does to a result.
const OUTER_LAYERS: usize = 3;

/// The value comes among them. One of only letters, digits, `-`, `_` and `.` has no other.
pub fn spellings_of(value: &str) -> BTreeSet<String> {
    let mut spellings = BTreeSet::from([value.to_owned()]);
    if value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
        return spellings;
    }
    spellings.extend(in_strings(value));
    spellings.extend(in_other_json(value));
    spellings.extend(in_settings_and_shells(value));
    spellings.extend(in_addresses(value));
    let mut newest: Vec<String> = spellings.iter().cloned().collect();
    for _ in 0..OUTER_LAYERS {
        newest = newest.iter().flat_map(|spelling| in_strings(spelling)).collect();
        newest.retain(|spelling| spellings.insert(spelling.clone()));
    }
    spellings
}

/// In most JSON, in that of Python and of PHP, and in Python's `repr`.
fn in_strings(value: &str) -> [String; 4] {
    let json = in_json(value);
    let ascii = with_codes(&json, |c| !c.is_ascii(), |unit| format!("\\u{unit:04x}"));
    let with_slashes = ascii.replace('/', "\\/");
    [json, ascii, with_slashes, with_backslashes(value, "\\'")]
}

/// In the JSON of Go, of Gson, of Jackson and of .NET, and where only slashes are escaped.
fn in_other_json(value: &str) -> [String; 5] {
    let json = in_json(value);
    let lower = |unit| format!("\\u{unit:04x}");
    let upper = |unit| format!("\\u{unit:04X}");
    [
        with_codes(&json, |c| "<>&".contains(c), lower),
        with_codes(&json, |c| "<>&='".contains(c), lower),
        with_codes(&json, |c| !c.is_ascii(), upper),
        with_codes(&value.replace('\\', r"\\"), |c| !c.is_ascii() || "\"<>&'+`".contains(c), upper),
        json.replace('/', "\\/"),
    ]
}

/// As `export -p`, `printf %q`, `set -x`, YAML, Compose and Python write it. The last three are for
/// where only ASCII is printed: by a shell in the C locale, of Python's bytes, and in YAML.
fn in_settings_and_shells(value: &str) -> [String; 9] {
    let in_quotes = with_backslashes(value, "\\'");
    let yaml_code = |unit| match unit {
        ..0x100 => format!("\\x{unit:02X}"),
        _ => format!("\\u{unit:04X}"),
    };
    [
        with_backslashes(value, "\\\"$`"),
        with_backslashes(value, "\\\"$`' !&()*,;<>?[]^{|}"),
        value.replace('\'', r"'\''"),
        value.replace('\'', "''"),
        value.replace('$', "$$"),
        // Python puts a text that holds only the one kind of quote into the other.
        with_backslashes(value, "\\"),
        with_byte_codes(&in_quotes, |byte| format!("\\{byte:03o}")),
        with_byte_codes(&in_quotes, |byte| format!("\\x{byte:02x}")),
        with_codes(&in_json(value), |c| !c.is_ascii(), yaml_code),
    ]
}

/// In a form, and in the other parts of an address.
fn in_addresses(value: &str) -> [String; 2] {
    let in_form: String = url::form_urlencoded::byte_serialize(value.as_bytes()).collect();
    let in_path = in_form.replace('+', "%20");
    [in_form, in_path]
}

fn in_json(value: &str) -> String {
    let quoted = serde_json::Value::from(value).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn with_backslashes(value: &str, special: &str) -> String {
    let mut escaped = String::new();
    for character in value.chars() {
        if special.contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

/// `code` writes each UTF-16 unit of a special character.
fn with_codes(value: &str, is_special: fn(char) -> bool, code: fn(u16) -> String) -> String {
    let mut escaped = String::new();
    for character in value.chars() {
        if is_special(character) {
            escaped.extend(character.encode_utf16(&mut [0; 2]).iter().copied().map(code));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// `code` writes each byte that is not ASCII.
fn with_byte_codes(value: &str, code: fn(u8) -> String) -> String {
    let mut escaped = String::new();
    for byte in value.bytes() {
        if byte.is_ascii() {
            escaped.push(byte.into());
        } else {
            escaped.push_str(&code(byte));
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_has_the_spellings_that_programs_print_and_few_others() {
        let printed = [
            r#"a\"\u00fc\ud83d\ude00/'&"#,
            r#"a\\\"\\u00fc\\ud83d\\ude00/'&"#,
            r#"a\\\"\u00fc\ud83d\ude00/'&"#,
            r#"a\"\u00fc\ud83d\ude00\/'&"#,
            r#"a\\\\\\\"ü😀/'&"#,
            r#"a\"ü😀/'\u0026"#,
            r"a\u0022\u00FC\uD83D\uDE00/\u0027\u0026",
            r#"a"ü😀/\'&"#,
            r#"a\"ü😀/\\'&"#,
            r#"a"\xc3\xbc\xf0\x9f\x98\x80/\'&"#,
            r#"a"\303\274\360\237\230\200/\'&"#,
        ];
        let spellings = spellings_of("a\"ü😀/'&");
        for spelling in printed {
            assert!(spellings.contains(spelling), "{spelling}");
        }
        assert_eq!(spellings_of("sk-ab_12.CD").len(), 1);
        assert!(spellings_of("wJalr/K7+MDENG=").len() < 50);
    }
}

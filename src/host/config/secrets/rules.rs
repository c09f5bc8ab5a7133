//! What counts as a secret, going by its name and its looks.

use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::masks::SHORTEST;
use super::spellings::spellings_of;

/// Further than this from its first line, a private key has ended.
pub const PRIVATE_KEY_BYTES: usize = 16 * 1024;
/// Private keys are written in lines of 64 or more, and only the last is shorter.
const FULL_LINE: usize = 40;
/// How a name and its value are joined in settings, and in what programs print of them.
const JOINTS: [&str; 15] = [
    "=",
    "=\"",
    "='",
    " = ",
    " = \"",
    " = '",
    ": ",
    ": \"",
    ": '",
    "\": \"",
    "\":\"",
    "': '",
    r#"=\""#,
    r#"\": \""#,
    r#"\":\""#,
];

/// A text that gives a secret away: the value itself, or a weak value with what marks it as one.
pub struct Secret {
    pub name: String,
    pub text: String,
    /// Where in `text` the value is.
    pub range: Range<usize>,
    pub setting: Setting,
}

/// What must be around a text for it to be the secret, and no part of something else.
#[derive(Clone, Copy)]
pub enum Setting {
    Anywhere,
    AsWord,
    AsWholeValue,
}

impl Setting {
    pub fn fits(self, text: &[u8], found: Range<usize>) -> bool {
        let before = match &text[..found.start] {
            [.., b'\\', b'n' | b'r' | b't'] => None,
            earlier => earlier.last(),
        };
        let after = text.get(found.end);
        match self {
            Self::Anywhere => true,
            Self::AsWord => !before.into_iter().chain(after).any(u8::is_ascii_alphanumeric),
            Self::AsWholeValue => after.is_none_or(|byte| b" \t\r\n\0\"';,&\\".contains(byte)),
        }
    }
}

impl Secret {
    fn new(name: &str, [before, value, after]: [&str; 3], setting: Setting) -> Self {
        Self {
            name: name.to_owned(),
            text: [before, value, after].concat(),
            range: before.len()..before.len() + value.len(),
            setting,
        }
    }

    pub fn value(&self) -> &str {
        &self.text[self.range.clone()]
    }
}

/// Whether a variable, header or setting of this name holds a secret when it has this value.
pub fn is_secret_variable(name: &str, value: &str) -> bool {
    static SECRET: LazyLock<Regex> = LazyLock::new(|| {
        let anywhere = "secret|passw(or)?d|passphrase|credential";
        let last = "token|(api|access|private|admin|master)[_.-]?key|authorization|cookie";
        let last_word = "pass|pat|auth";
        Regex::new(&format!(
            r"(?i-u){anywhere}|({last})([_.-]\w*\d)?$|(^|[_.-])({last_word})$|[_.-]pwd$"
        ))
        .expect("a valid pattern")
    });
    static ABOUT_A_SECRET: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("(?i-u)(file|path|dir|name)$|public[_.-]?key$").expect("a valid pattern")
    });
    let is_random = value.len() >= 16
        && value.contains(|c: char| c.is_ascii_digit())
        && !value.contains(char::is_whitespace);
    let is_key = is_random && name.to_ascii_lowercase().ends_with("key");
    (is_key || SECRET.is_match(name)) && !ABOUT_A_SECRET.is_match(name) && !is_path(value)
}

/// As in `GOOGLE_APPLICATION_CREDENTIALS`. A key in base64 can start with a slash too.
fn is_path(value: &str) -> bool {
    ["./", "../", "~/"].iter().any(|start| value.starts_with(start))
        || (value.starts_with('/') && Path::new(value).exists())
}

/// A variable of any name can hold a private key, or an address with a password.
pub fn secrets_in_variable(name: &str, value: &str) -> Vec<Secret> {
    let mut secrets = private_keys(value.as_bytes());
    if secrets.is_empty() && is_secret_variable(name, value) {
        secrets = secrets_in_value(name, value);
    }
    secrets.extend(secrets_in_addresses(name, value));
    secrets
}

/// The ways in which a value that is meant to be secret may turn up.
pub fn secrets_in_value(name: &str, value: &str) -> Vec<Secret> {
    let value = value.trim().trim_matches('`');
    let scheme = value.split_once(' ').filter(|(first, _)| is_scheme(first));
    let value = scheme.map_or(value, |(_, credential)| credential.trim());
    let is_reference = value.starts_with("${") || value.starts_with("$(");
    let mut secrets = Vec::new();
    for line in value.lines().map(str::trim) {
        if is_reference || is_trivial(line) {
            continue;
        }
        let Some(setting) = setting_by_itself(line) else {
            for joint in JOINTS {
                let start = format!("{name}{joint}");
                secrets.push(Secret::new(name, [&start, line, ""], Setting::AsWholeValue));
            }
            continue;
        };
        for spelling in spellings_of(line) {
            secrets.push(Secret::new(name, ["", &spelling, ""], setting));
        }
    }
    secrets.retain(|secret| secret.text.len() >= SHORTEST);
    secrets
}

fn is_scheme(word: &str) -> bool {
    ["bearer", "basic", "token"].iter().any(|scheme| word.eq_ignore_ascii_case(scheme))
}

/// A switch or a count, such as that of `USE_TOKEN=true`.
fn is_trivial(value: &str) -> bool {
    let is_count = value.len() < 6 && value.bytes().all(|byte| byte.is_ascii_digit());
    let words = ["true", "false", "none", "null"];
    value.len() < 4 || is_count || words.iter().any(|word| value.eq_ignore_ascii_case(word))
}

/// `None` for a word or a number, such as `postgres`, which mostly means something else.
fn setting_by_itself(value: &str) -> Option<Setting> {
    let bytes = value.as_bytes();
    let is_word = bytes.iter().all(u8::is_ascii_uppercase)
        || (bytes[0].is_ascii_alphabetic() && bytes[1..].iter().all(u8::is_ascii_lowercase));
    let is_number = bytes.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.');
    match value.len() {
        ..SHORTEST => None,
        SHORTEST..12 if is_word || is_number => None,
        SHORTEST..8 => Some(Setting::AsWord),
        _ => Some(Setting::Anywhere),
    }
}

/// The passwords of addresses, and the tokens that stand in the place of a user's name.
pub fn secrets_in_addresses(name: &str, text: &str) -> Vec<Secret> {
    static LOGIN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"://([^\s:/@"'\[]*)(?::([^\s/"']+|[^\s@"']+))?@"#).expect("a valid pattern")
    });
    let mut secrets = Vec::new();
    for login in LOGIN.captures_iter(text) {
        let user = &login[1];
        if user.len() >= 20 && user.contains(|c: char| c.is_ascii_digit()) {
            secrets.extend(secrets_in_value(name, user));
        }
        let Some(password) = login.get(2).map(|found| found.as_str()) else { continue };
        // As in `localhost:4873/@scope`.
        let is_port = password.split_once('/').is_some_and(|(port, _)| port.parse::<u16>().is_ok());
        if is_port || (password.starts_with('$') && password.ends_with('}')) {
            continue;
        }
        if setting_by_itself(password).is_some() {
            secrets.extend(secrets_in_value(name, password));
        } else {
            secrets.push(Secret::new(
                name,
                [&format!("://{user}:"), password, "@"],
                Setting::Anywhere,
            ));
        }
    }
    secrets
}

/// Each line of each private key in `text`, also where the lines are numbered, quoted or escaped.
pub fn private_keys(text: &[u8]) -> Vec<Secret> {
    use regex::bytes::Regex;
    static BEGINNING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----")
            .expect("a valid pattern")
    });
    static PART: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"-----(?:END|BEGIN)|(?:\\[nr])?([A-Za-z0-9+/]{12,}={0,2})")
            .expect("a valid pattern")
    });
    let mut secrets = ends_of_private_keys(text);
    for beginning in BEGINNING.find_iter(text) {
        let rest = &text[beginning.end()..text.len().min(beginning.end() + PRIVATE_KEY_BYTES)];
        let mut follows_full_line = false;
        for part in PART.captures_iter(rest) {
            let Some(line) = part.get(1) else { break };
            let line = String::from_utf8_lossy(line.as_bytes());
            let is_full = line.len() >= FULL_LINE;
            if is_full || follows_full_line {
                secrets.push(Secret::new("private_key", ["", &line, ""], Setting::Anywhere));
            }
            follows_full_line = is_full;
        }
    }
    secrets
}

/// The lines before a key's last, for output that lacks its first, as that of `tail` does.
fn ends_of_private_keys(text: &[u8]) -> Vec<Secret> {
    static END: LazyLock<regex::bytes::Regex> = LazyLock::new(|| {
        regex::bytes::Regex::new("-----END [A-Z0-9 ]{0,20}PRIVATE KEY").expect("a valid pattern")
    });
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=".contains(byte);
    let mut secrets = Vec::new();
    for end in END.find_iter(text) {
        let before = &text[end.start().saturating_sub(PRIVATE_KEY_BYTES)..end.start()];
        for (back, line) in before.rsplit(|&byte| byte == b'\n').skip(1).enumerate() {
            let part = line.trim_ascii_end().rsplit(|byte| !is_base64(byte)).next();
            let part = String::from_utf8_lossy(part.unwrap_or_default());
            if back > 0 && part.len() < FULL_LINE {
                break;
            }
            // A short word on the last line may as well be a program's.
            if part.len() >= FULL_LINE
                || (part.len() >= 12
                    && part.len().is_multiple_of(4)
                    && part.len() == line.trim_ascii().len())
            {
                secrets.push(Secret::new("private_key", ["", &part, ""], Setting::Anywhere));
            }
        }
    }
    secrets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_says_whether_its_value_is_secret() {
        let secret = "GITHUB_TOKEN TOKEN GH_TOKEN_2 AWS_SECRET_ACCESS_KEY PGPASSWORD DB_PASS MYSQL_PWD \
            _authToken OPENAI_API_KEY x-api-key Authorization";
        let plain = "PWD OLDPWD PATH MAX_TOKENS TOKENIZERS_PARALLELISM PASSWORD_STORE_DIR SORT_KEY \
            SSH_AUTH_SOCK GIT_AUTHOR_NAME SSH_ASKPASS DB_PASSWORD_FILE";
        for (names, expected) in [(secret, true), (plain, false)] {
            for name in names.split_whitespace() {
                assert_eq!(is_secret_variable(name, "some_value"), expected, "{name}");
            }
        }
        assert!(!is_secret_variable("APP_CREDENTIALS", env!("CARGO_MANIFEST_DIR")));
        assert!(is_secret_variable("STRIPE_KEY", "0a1b2c3d4e5f6a7b8c"));
    }
}

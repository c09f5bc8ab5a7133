//! Text that a command takes from its arguments, a file or standard input.

use clap::Args;
use std::io::{self, Read};
use std::path::Path;

use super::Failure;
use reyn_host::config;
use reyn_protocol::{Launch, Text, limits, text};

impl Message {
    pub fn read(self, launch: &mut Launch) -> Result<Text, Failure> {
        let message = match self.words.split_last() {
            Some((last, words)) if last == "-" => {
                let piped = standard_input()?;
                launch.piped = (!words.is_empty()).then(|| piped.trim().to_owned());
                text::paragraphs([words.join(" "), piped])
            }
            _ => self.words.join(" "),
        };
        if message.trim().is_empty() {
            return Err(Failure::Usage("the message is empty".into()));
        }
        Ok(message.into())
    }
}

/// `-` is standard input.
pub fn read_file(path: &Path) -> Result<String, Failure> {
    if path == "-" { standard_input() } else { Ok(config::read_given(path)?) }
}

fn standard_input() -> Result<String, Failure> {
    let refusal = |cause: &str| Failure::Usage(format!("cannot read standard input: {cause}"));
    let mut bytes = Vec::new();
    let mut input = io::stdin().lock().take(limits::MESSAGE_BYTES as u64 + 1);
    input.read_to_end(&mut bytes).map_err(|error| refusal(&error.to_string()))?;
    if bytes.len() > limits::MESSAGE_BYTES {
        let limit = limits::MESSAGE_BYTES / limits::MIB;
        return Err(refusal(&format!("it is over the limit of {limit} MiB")));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        return Err(refusal("it is not UTF-8; convert it, as with iconv -f SHIFT_JIS -t UTF-8"));
    }
    Ok(text.into_owned())
}

#[derive(Debug, Args)]
pub struct Message {
    /// The text. A last - adds standard input to it
    #[arg(value_name = "MESSAGE", required = true)]
    pub words: Vec<String>,
}

#[derive(Debug, Args)]
pub struct Only {
    /// Only this item of the step, as text or JSON; may repeat
    #[arg(long = "item", value_name = "VALUE", allow_hyphen_values = true)]
    pub items: Vec<String>,
}

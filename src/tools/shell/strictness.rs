//! The form in which a step's command is run, made once for all its items.

use std::collections::HashMap;
use std::sync::Mutex;

use super::report::OutputReader;
use reyn_host::threads::blocking;
use reyn_protocol::{lock, text};

#[derive(Default)]
pub struct StrictScripts(Mutex<HashMap<(String, bool, bool), String>>);

impl StrictScripts {
    pub async fn get(&self, line: &str, reader: OutputReader, has_bash: bool) -> String {
        // One simple command fails by itself, and the error of a `run` names it.
        let is_simple = !line.trim_end().contains(['\n', ';', '|', '&', '(', '`', '!'])
            && !text::has_word(line, "eval");
        if reader == OutputReader::Run && is_simple {
            return line.to_owned();
        }
        let is_check = reader == OutputReader::Check;
        let key = (line.to_owned(), has_bash, is_check);
        if let Some(known) = lock(&self.0).get(&key) {
            return known.clone();
        }
        let line = line.to_owned();
        let script = blocking(move || reyn_exec::strict(&line, has_bash, is_check)).await;
        lock(&self.0).insert(key, script.clone());
        script
    }
}

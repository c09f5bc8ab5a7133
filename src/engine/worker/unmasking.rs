//! Gives a step's command the secrets that are masked in its variables, `$INPUTS` and `$OUTPUT`.
//!
//! Results are stored with masks, and a command that took those for values would give a wrong result
//! or write one into a file. So it gets copies with the values, which last only while it runs.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::{fs, io};

use tempfile::TempDir;

use super::givens::Givens;
use super::{Stop, Worker};
use crate::config::secrets::{Masks, masks_in, unmasked};
use crate::protocol::{Text, bytes, lock, text};
use crate::threads::blocking;
use crate::tools::Script;

#[derive(Debug, thiserror::Error)]
enum Withheld {
    #[error(
        "{0} stands for a secret, and came from a model. Its command was not run, as it could publish \
         the value; edit that result, or retry its step with words that say to leave the secret out"
    )]
    FromModel(String),
    #[error(
        "{0} stands for a secret that reyn does not know now. Set its variable again, or retry the \
         step that printed it"
    )]
    Unknown(String),
}

struct Unmasker {
    masks: Arc<Masks>,
    /// The masks in what commands have printed, where only those may be put back.
    printed: Option<BTreeSet<String>>,
}

impl Unmasker {
    fn restore<'a>(&self, masked: &'a [u8]) -> Result<Cow<'a, [u8]>, Withheld> {
        unmasked(masked, |mask| {
            if self.printed.as_ref().is_some_and(|printed| !printed.contains(mask.text)) {
                return Err(Withheld::FromModel(mask.text.to_owned()));
            }
            self.masks.value_of(mask).ok_or_else(|| Withheld::Unknown(mask.text.to_owned()))
        })
    }

    /// Changes `script` to read from `folder`. Blocks.
    fn apply(
        &self,
        script: &mut Script,
        folder: &Path,
        inputs: &[(String, Text)],
        checked: Option<&str>,
    ) -> io::Result<()> {
        let refusal = |place: &str, why| io::Error::other(format!("in ${place}, {why}"));
        let (inputs_folder, output_file) = (folder.join("inputs"), folder.join("output"));
        fs::create_dir(&inputs_folder)?;
        for (id, input) in inputs {
            let path = inputs_folder.join(id);
            match self.restore(&bytes::restored(input)) {
                Ok(content) => fs::write(path, content)?,
                Err(why) if text::has_word(&script.command, &format!("INPUTS/{id}")) => {
                    return Err(refusal(&format!("INPUTS/{id}"), why));
                }
                // A command that reads it after all fails, and does not just miss it.
                Err(_) => symlink("withheld, as it holds the mask of a secret", path)?,
            }
        }
        if let Some(result) = checked {
            let content = bytes::restored(result);
            fs::write(&output_file, self.restore(&content).map_err(|why| refusal("OUTPUT", why))?)?;
        }
        for (name, value) in &mut script.variables {
            *value = match name.as_str() {
                "INPUTS" => inputs_folder.to_string_lossy().into_owned(),
                "OUTPUT" => output_file.to_string_lossy().into_owned(),
                _ => {
                    let restored =
                        self.restore(value.as_bytes()).map_err(|why| refusal(name, why))?;
                    String::from_utf8_lossy(&restored).into_owned()
                }
            };
        }
        Ok(())
    }
}

fn has_mask(text: &str) -> bool {
    masks_in(text.as_bytes()).next().is_some()
}

/// Every item of a step has the same inputs, which may be long, so each set is searched only once.
fn any_has_mask(identity: String, inputs: &[(String, Text)]) -> bool {
    const MOST_REMEMBERED: usize = 256;
    static SEARCHED: Mutex<BTreeMap<String, bool>> = Mutex::new(BTreeMap::new());
    let mut searched = lock(&SEARCHED);
    if searched.len() > MOST_REMEMBERED {
        searched.clear();
    }
    *searched.entry(identity).or_insert_with(|| inputs.iter().any(|(_, input)| has_mask(input)))
}

impl Worker {
    /// `checked` is the result that a check is to get. Keep the folder until the command has ended.
    pub(super) async fn unmask(
        &self,
        mut script: Script,
        givens: &Givens,
        checked: Option<Text>,
    ) -> Result<(Script, Option<TempDir>), Stop> {
        let (version, inputs) = givens.files();
        let identity = format!("{:?} {version}", self.shelf);
        let has_masked_files =
            any_has_mask(identity, &inputs) || checked.as_deref().is_some_and(has_mask);
        if !has_masked_files && !script.variables.iter().any(|(_, value)| has_mask(value)) {
            return Ok((script, None));
        }
        let config = self.context.config.clone();
        if config.settings.launcher(script.runner.as_deref()).is_ok_and(|words| !words.is_empty()) {
            return Err(Stop::failed(
                "its inputs hold a secret, which reyn does not hand to another machine; have the \
                 earlier step leave it out, or run this one locally",
            ));
        }
        // A check only judges, where a `run` may send a model's words anywhere.
        let printed = (!script.is_check).then(|| {
            let outputs = givens.outputs_of_commands();
            outputs
                .flat_map(|it| masks_in(it.as_bytes()))
                .map(|mask| mask.text.to_owned())
                .collect()
        });
        let scratch = Arc::clone(&self.scratch);
        let unmask = move || {
            let unmasker = Unmasker { masks: config.secrets.masks(&[], None), printed };
            let folder = scratch.private_folder()?;
            unmasker.apply(&mut script, folder.path(), &inputs, checked.as_deref())?;
            io::Result::Ok((script, Some(folder)))
        };
        blocking(unmask).await.map_err(|error| Stop::failed(error.to_string()))
    }
}

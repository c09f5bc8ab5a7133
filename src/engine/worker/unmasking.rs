//! Gives a step's command the secrets that are masked in its variables, `$INPUTS` and `$OUTPUT`.
//!
//! Results are stored with masks, and a command that took those for values would give a wrong result
//! or write one into a file. So it gets copies with the values, which last only while it runs. The
//! step's `when` and `for_each` get the values too, or they would choose by other names than it acts on.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::{fs, io};

use serde::de::IgnoredAny;
use serde_json::Value;
use tempfile::TempDir;

use super::{Stop, Worker};
use reyn_core::plan::{CommandMentions, InputFiles, ItemList, StepInputs};
use reyn_host::config::secrets::{Masks, masks_in, unmasked};
use reyn_host::threads::blocking;
use reyn_protocol::{Item, Text, ToolResult, bytes, lock, text};
use reyn_tools::StepScript;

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

/// What a mask stands in, which decides how its value is written.
#[derive(Clone, Copy)]
enum Form {
    Plain,
    Json,
}

impl Form {
    /// A step that is meant to give JSON may have failed, and printed anything.
    fn of(text: &str, is_meant_as_json: bool) -> Self {
        if is_meant_as_json && is_json(text) { Self::Json } else { Self::Plain }
    }
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

impl Unmasker {
    fn restore<'a>(&self, masked: &'a [u8], form: Form) -> Result<Cow<'a, [u8]>, Withheld> {
        unmasked(masked, |mask| {
            if self.printed.as_ref().is_some_and(|printed| !printed.contains(mask.text)) {
                return Err(Withheld::FromModel(mask.text.to_owned()));
            }
            let value =
                self.masks.value_of(mask).ok_or_else(|| Withheld::Unknown(mask.text.to_owned()))?;
            Ok(match form {
                Form::Plain => value.to_owned(),
                Form::Json => {
                    let quoted = Value::from(value).to_string();
                    quoted[1..quoted.len() - 1].to_owned()
                }
            })
        })
    }

    fn restore_text(&self, masked: &str, form: Form) -> Result<String, Withheld> {
        Ok(String::from_utf8_lossy(&self.restore(masked.as_bytes(), form)?).into_owned())
    }

    /// Changes `script` to read from `folder`. Blocks.
    fn apply(
        &self,
        script: &mut StepScript,
        folder: &Path,
        mut step_inputs: StepInputs,
        checked: Option<&str>,
    ) -> io::Result<()> {
        let refusal = |place: &str, why| io::Error::other(format!("in ${place}, {why}"));
        let (inputs_folder, output_file) = (folder.join("inputs"), folder.join("output"));
        fs::create_dir(&inputs_folder)?;
        let InputFiles { files, withheld, .. } = step_inputs.files();
        for id in withheld {
            symlink("withheld, as it only gives the step's list", inputs_folder.join(id))?;
        }
        let mentions = CommandMentions::of_command(&script.command);
        for (id, input) in files {
            let path = inputs_folder.join(&id);
            let is_json =
                step_inputs.dependencies_mut().iter().any(|it| it.is_json && it.id.as_ref() == id);
            match self.restore(&bytes::restored(&input), Form::of(&input, is_json)) {
                Ok(content) => fs::write(path, content)?,
                Err(why) if mentions.names_input(&id) => {
                    return Err(refusal(&format!("INPUTS/{id}"), why));
                }
                // A command that reads it after all fails, and does not just miss it.
                Err(_) => symlink("withheld, as it holds the mask of a secret", path)?,
            }
        }
        if let Some(result) = checked {
            let content = bytes::restored(result);
            let restored =
                self.restore(&content, Form::of(result, step_inputs.step().schema.is_some()));
            fs::write(&output_file, restored.map_err(|why| refusal("OUTPUT", why))?)?;
        }
        let is_item_json = step_inputs.item.as_ref().is_some_and(|item| !item.value().is_string());
        for (name, value) in &mut script.variables {
            *value = match name.as_str() {
                "INPUTS" => inputs_folder.to_string_lossy().into_owned(),
                "OUTPUT" => output_file.to_string_lossy().into_owned(),
                _ => {
                    let form = Form::of(value, name == "ITEM" && is_item_json);
                    self.restore_text(value, form).map_err(|why| refusal(name, why))?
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

/// `value` with `change` applied to each text in it.
fn with_texts<E>(value: Value, change: &impl Fn(&str) -> Result<String, E>) -> Result<Value, E> {
    Ok(match value {
        Value::String(text) => Value::String(change(&text)?),
        Value::Array(values) => {
            values.into_iter().map(|value| with_texts(value, change)).collect::<Result<_, E>>()?
        }
        Value::Object(fields) => {
            let change_field =
                |(name, value): (String, Value)| Ok((change(&name)?, with_texts(value, change)?));
            Value::Object(fields.into_iter().map(change_field).collect::<Result<_, E>>()?)
        }
        other => other,
    })
}

/// A step's inputs and item with their secrets, for its expressions alone.
pub struct UnmaskedInputs {
    step_inputs: StepInputs,
    masks: Arc<Masks>,
}

impl UnmaskedInputs {
    fn hide(&self, text: &str) -> String {
        self.masks.hide(text).into_owned()
    }

    /// The step's list, masked again.
    pub fn items(&self) -> Result<ItemList, String> {
        let mut list = self.step_inputs.items().map_err(|fault| self.hide(&fault))?;
        for item in &mut list.items {
            let Ok(value) = with_texts(item.value(), &|text| Ok::<_, Infallible>(self.hide(text)));
            if value != item.value() {
                *item = Item::of(value);
            }
        }
        Ok(list)
    }
}

impl Worker {
    /// For the result of a `run` with a schema, so that its masks mean what they do in all other JSON.
    pub(super) fn unescape_masks(&self, result: &mut ToolResult) {
        for printed in result.printed.iter_mut().chain([&mut result.output]) {
            if has_mask(printed) && is_json(printed) {
                let masks = self.context.config.secrets.masks_so_far(&[]);
                *printed = masks.with_plain_masks(printed).into();
            }
        }
    }

    /// `None` if nothing that `expression` may read is masked.
    pub(super) async fn unmask_for(
        &self,
        expression: Option<&str>,
        step_inputs: &StepInputs,
    ) -> Result<Option<UnmaskedInputs>, Stop> {
        let Some(expression) = expression.map(|text| text.replace('-', "_")) else {
            return Ok(None);
        };
        let is_named = |name: &str| text::has_word(&expression, &name.replace('-', "_"));
        let mut step_inputs = step_inputs.clone();
        let item =
            step_inputs.item.clone().filter(|item| is_named("item") && has_mask(item.json()));
        let mut masked = Vec::new();
        for input in
            step_inputs.dependencies_mut().iter_mut().filter(|input| is_named(input.id.as_ref()))
        {
            let outputs = input.output.iter_mut().map(|output| (output, input.is_json));
            let texts = outputs.chain(input.error.iter_mut().map(|error| (error, false)));
            masked.extend(texts.filter(|(text, _)| has_mask(text)));
        }
        if item.is_none() && masked.is_empty() {
            return Ok(None);
        }
        let secrets = Arc::clone(&self.context.config.secrets);
        let masks = blocking(move || secrets.masks(&[], None)).await;
        let unmasker = Unmasker { masks: Arc::clone(&masks), printed: None };
        let restore = |text: &str, form| {
            unmasker.restore_text(text, form).map_err(|why| Stop::failed(why.to_string()))
        };
        for (text, is_json) in masked {
            *text = restore(text, Form::of(text, is_json))?.into();
        }
        if let Some(item) = item {
            let value = with_texts(item.value(), &|text| restore(text, Form::Plain))?;
            step_inputs.item = Some(Item::of(value));
        }
        Ok(Some(UnmaskedInputs { step_inputs, masks }))
    }

    pub(super) async fn is_skipped(&self, step_inputs: &StepInputs) -> Result<bool, Stop> {
        match self.unmask_for(step_inputs.step().when.as_deref(), step_inputs).await? {
            Some(own) => {
                own.step_inputs.is_skipped().map_err(|fault| Stop::failed(own.hide(&fault)))
            }
            None => step_inputs.is_skipped().map_err(Stop::failed),
        }
    }

    /// `checked` is the result that a check is to get. Keep the folder until the command has ended.
    pub(super) async fn unmask(
        &self,
        mut script: StepScript,
        step_inputs: &StepInputs,
        checked: Option<Text>,
    ) -> Result<(StepScript, Option<TempDir>), Stop> {
        let InputFiles { version, files, .. } = step_inputs.files();
        let identity = format!("{:?} {version}", self.shelf);
        let has_masked_files =
            any_has_mask(identity, &files) || checked.as_deref().is_some_and(has_mask);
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
            let outputs = step_inputs.outputs_of_commands();
            outputs
                .flat_map(|it| masks_in(it.as_bytes()))
                .map(|mask| mask.text.to_owned())
                .collect()
        });
        let scratch = Arc::clone(&self.scratch);
        let step_inputs = step_inputs.clone();
        let unmask = move || {
            let unmasker = Unmasker { masks: config.secrets.masks(&[], None), printed };
            let folder = scratch.private_folder()?;
            unmasker.apply(&mut script, folder.path(), step_inputs, checked.as_deref())?;
            io::Result::Ok((script, Some(folder)))
        };
        blocking(unmask).await.map_err(|error| Stop::failed(error.to_string()))
    }
}

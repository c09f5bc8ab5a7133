//! Texts that are too long for a prompt. The model gets a path at which it finds all of one.

use reyn_protocol::Text;
use reyn_protocol::text;
use reyn_store::Archive;

const LEFT_OUT: &str = "the middle is left out. The whole has ";

#[derive(Clone)]
pub struct LongTexts {
    archive: Archive,
    /// `None` where nothing may be written, or the model could not read it.
    name: Option<String>,
}

impl LongTexts {
    pub fn new(archive: &Archive, name: Option<&String>) -> Self {
        Self { archive: archive.clone(), name: name.cloned() }
    }

    /// `N bytes`, and where they are if they can be read. Blocks.
    pub fn pointer(&self, whole: &str) -> String {
        self.pointer_in(whole).map_or_else(|| self.keep(whole), str::to_owned)
    }

    /// The same, for a text that may hold the pointers of others.
    pub fn keep(&self, whole: &str) -> String {
        let size =
            format!("{} bytes in {}", whole.len(), text::counted(whole.lines().count(), "line"));
        let kept = self.name.as_ref().map(|name| self.archive.keep(name, whole));
        match kept {
            Some(Ok(path)) => format!("{size}; read_file and grep find all of it in {path}"),
            Some(Err(error)) => format!("{size}; it could not be saved: {error}"),
            None => size,
        }
    }

    /// That of a text which is itself only the ends of a longer one.
    fn pointer_in<'a>(&self, clipped: &'a str) -> Option<&'a str> {
        let (_, rest) =
            clipped.split_once(LEFT_OUT).filter(|(before, _)| !before.ends_with('\t'))?;
        let pointer = &rest[..rest.lines().next()?.find(".txt")? + ".txt".len()];
        pointer.contains(self.name.as_deref()?).then_some(pointer)
    }

    /// The start and end of `whole`, within `bytes`. Blocks.
    pub fn clip(&self, whole: &Text, bytes: usize) -> Text {
        if whole.len() <= bytes {
            return whole.clone();
        }
        let note = format!("{LEFT_OUT}{}", self.pointer(whole));
        text::ends(whole, bytes, &note).into()
    }

    /// Each of `texts` within `most` bytes, and together within `bytes`. Where the model could not
    /// read the rest, they stay whole. Blocks.
    pub fn share_out(&self, texts: &[Text], most: usize, bytes: usize) -> Vec<Text> {
        if !self.is_readable() {
            return texts.to_vec();
        }
        let longest = share(texts.iter().map(|text| text.len()), bytes).min(most);
        texts.iter().map(|text| self.clip(text, longest)).collect()
    }

    pub fn is_readable(&self) -> bool {
        self.name.is_some()
    }
}

/// The length to which the longest of `lengths` must be cut, for all to fit in `bytes`.
pub fn share(lengths: impl Iterator<Item = usize>, mut bytes: usize) -> usize {
    let mut lengths: Vec<usize> = lengths.collect();
    lengths.sort_unstable();
    for (fitted, length) in lengths.iter().enumerate() {
        let share = bytes / (lengths.len() - fitted);
        if *length > share {
            return share;
        }
        bytes -= length;
    }
    usize::MAX
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_longest_texts_are_cut() {
        assert_eq!(
            [255, 355, 60].map(|bytes| share([300, 5, 50].into_iter(), bytes)),
            [200, usize::MAX, 27]
        );
    }
}

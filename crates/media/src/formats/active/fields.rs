//! Word's fields, which can start a program or load a file as the document opens.
//!
//! A field's code may be split over many runs of text, and may have other fields inside it.

use std::ops::Range;

use cordon_domain::FeatureKind::{self, Macro, RemoteContent};

use super::links::is_on_network;

/// Stands in a field's code for the result of a field inside it.
const INNER_RESULT: char = '\u{fffc}';
/// The command and its target lie within this much of a code, once runs of spaces are shortened.
const MAX_CODE_BYTES: usize = 8192;
const MAX_DEPTH: usize = 64;

/// The fields that have begun and not ended, the outermost first.
#[derive(Default)]
pub(crate) struct WordFields(Vec<Field>);

#[derive(Default)]
pub(crate) struct Field {
    code: String,
    /// Where the pieces of its code are, with those of the fields inside it.
    pub spans: Vec<Range<usize>>,
    is_code_over: bool,
}

impl WordFields {
    pub fn begin(&mut self) {
        if self.0.len() == MAX_DEPTH {
            self.0.remove(0);
        }
        self.0.push(Field::default());
    }

    pub fn is_in_code(&self) -> bool {
        self.0.last().is_some_and(|field| !field.is_code_over)
    }

    pub fn add_code(&mut self, text: &str, span: Range<usize>) {
        if let Some(field) = self.0.last_mut().filter(|field| !field.is_code_over) {
            field.add(text);
            field.spans.extend((!span.is_empty()).then_some(span));
        }
    }

    /// What follows is the result that the field last had.
    pub fn end_code(&mut self) {
        self.0.last_mut().into_iter().for_each(|field| field.is_code_over = true);
    }

    pub fn end(&mut self) -> Option<Field> {
        let field = self.0.pop()?;
        let is_command =
            field.code.trim_start().bytes().take_while(u8::is_ascii_alphabetic).count() >= 3;
        if let Some(outer) = self.0.last_mut().filter(|outer| is_command && !outer.is_code_over) {
            outer.code.push(INNER_RESULT);
            outer.spans.extend(field.spans.iter().cloned());
        }
        Some(field)
    }
}

impl Field {
    pub fn with_code(code: &str) -> Self {
        let mut field = Self::default();
        field.add(code);
        field
    }

    fn add(&mut self, text: &str) {
        for character in
            text.chars().map(|character| if character.is_whitespace() { ' ' } else { character })
        {
            if self.code.len() < MAX_CODE_BYTES && !(character == ' ' && self.code.ends_with(' ')) {
                self.code.push(character);
            }
        }
    }

    pub fn classify(&self) -> Option<(FeatureKind, &'static str)> {
        let mut words = self.code.split([' ', '"']).filter(|word| !word.is_empty());
        let command = words.next()?.to_ascii_uppercase();
        let is_built = |word: &str| word.starts_with(INNER_RESULT);
        match command.as_str() {
            "DDE" | "DDEAUTO" => Some((Macro, "a DDE field")),
            _ if command
                .split_once(INNER_RESULT)
                .is_some_and(|(start, _)| "DDEAUTO".starts_with(start)) =>
            {
                Some((Macro, "a field that builds its own command"))
            }
            "INCLUDETEXT" | "INCLUDE" | "LINK" | "DATABASE" => {
                Some((RemoteContent, "a field that loads another file"))
            }
            "INCLUDEPICTURE" | "IMPORT"
                if words.any(|word| is_on_network(word) || is_built(word)) =>
            {
                Some((RemoteContent, "a field that loads a picture"))
            }
            _ => None,
        }
    }
}

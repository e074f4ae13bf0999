//! The values of a join, as numbers.

use std::rc::Rc;

use foldhash::HashMap;

/// Values as their JSON keys, each stored once, so that a combination is a few numbers however long its values are.
#[derive(Default)]
pub(crate) struct Interner {
    texts: Vec<Rc<str>>,
    numbers: HashMap<Rc<str>, u32>,
}

impl Interner {
    pub fn number(&mut self, text: &str) -> u32 {
        self.numbers.get(text).copied().unwrap_or_else(|| {
            let text = Rc::<str>::from(text);
            let number = self.texts.len() as u32;
            self.texts.push(text.clone());
            self.numbers.insert(text, number);
            number
        })
    }

    pub fn text(&self, number: u32) -> Option<Rc<str>> {
        self.texts.get(number as usize).cloned()
    }

    /// Splits a JSON array of keys, which are numbers or strings.
    pub fn numbers(&mut self, array: &str) -> Vec<u32> {
        let items = array.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or_default();
        let mut is_quoted = false;
        let mut is_escaped = false;
        let is_separator = |character| {
            is_quoted ^= character == '"' && !is_escaped;
            is_escaped = character == '\\' && !is_escaped;
            character == ',' && !is_quoted
        };
        items.split_terminator(is_separator).map(|item| self.number(item)).collect()
    }

    pub fn array(&self, values: &[u32]) -> String {
        let items = values.iter().map(|value| &*self.texts[*value as usize]);
        let mut array = String::with_capacity(items.clone().map(|item| item.len() + 1).sum::<usize>() + 2);
        array.push('[');
        for item in items {
            array.extend([if array.len() > 1 { "," } else { "" }, item]);
        }
        array + "]"
    }
}

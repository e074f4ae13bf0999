//! The values of a join, as numbers.

use std::sync::Arc;

use foldhash::HashMap;

/// Values as their JSON keys, each stored once, so that a combination is a few numbers however long its values are.
#[derive(Default)]
pub(crate) struct Interner {
    /// By number, each with how often it has been given out and not released.
    texts: Vec<(Arc<str>, usize)>,
    numbers: HashMap<Arc<str>, u32>,
    free: Vec<u32>,
    text_bytes: usize,
}

impl Interner {
    pub fn number(&mut self, text: &str) -> u32 {
        let number = self.numbers.get(text).copied().unwrap_or_else(|| {
            let text = Arc::<str>::from(text);
            let number = self.free.pop().unwrap_or(self.texts.len() as u32);
            match self.texts.get_mut(number as usize) {
                Some(freed) => freed.0 = text.clone(),
                None => self.texts.push((text.clone(), 0)),
            }
            self.text_bytes += text.len();
            self.numbers.insert(text, number);
            number
        });
        self.texts[number as usize].1 += 1;
        number
    }

    /// A number that is released as often as it was given out may stand for another text afterwards.
    pub fn release(&mut self, numbers: &[u32]) {
        for number in numbers {
            let (text, uses) = &mut self.texts[*number as usize];
            *uses -= 1;
            if *uses == 0 {
                self.text_bytes -= text.len();
                self.numbers.remove(&std::mem::take(text));
                self.free.push(*number);
            }
        }
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        32 * (self.texts.capacity() + self.numbers.capacity() + self.numbers.len()) + self.text_bytes
    }

    pub fn text(&self, number: u32) -> Option<Arc<str>> {
        self.texts.get(number as usize).map(|(text, _)| text.clone())
    }

    pub fn numbers(&mut self, array: &str) -> Vec<u32> {
        split_keys(array).map(|item| self.number(item)).collect()
    }

    pub fn array(&self, values: &[u32]) -> String {
        let items = values.iter().map(|value| &*self.texts[*value as usize].0);
        let mut array = String::with_capacity(items.clone().map(|item| item.len() + 1).sum::<usize>() + 2);
        array.push('[');
        for item in items {
            array.extend([if array.len() > 1 { "," } else { "" }, item]);
        }
        array + "]"
    }
}

/// Splits a JSON array of keys, which are numbers or strings.
pub(crate) fn split_keys(array: &str) -> impl Iterator<Item = &str> {
    let items = array.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or_default();
    let mut is_quoted = false;
    let mut is_escaped = false;
    items.split_terminator(move |character| {
        is_quoted ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        character == ',' && !is_quoted
    })
}

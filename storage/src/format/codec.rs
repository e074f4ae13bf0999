//! The small encodings that segments, packs and ledger entries share. Reading never panics: damage gives `None`.

pub(crate) fn write_number(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub(crate) fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    write_number(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// A row's id. It is nearly always the `_id` that the document's key holds already, and then it takes one byte.
#[derive(Clone, Copy, Debug)]
pub enum RowId<'a> {
    Text(&'a [u8]),
    ObjectId([u8; 24]),
}

impl<'a> RowId<'a> {
    fn of_document(document: &'a [u8]) -> Option<Self> {
        match document.get(4..)? {
            [0x02, text @ .., 0] => Some(Self::Text(text)),
            [0x07, object_id @ ..] => {
                let mut digits = [0; 24];
                hex::encode_to_slice(object_id, &mut digits).ok().map(|()| Self::ObjectId(digits))
            }
            _ => None,
        }
    }

    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text,
            Self::ObjectId(digits) => digits,
        }
    }

    pub(crate) fn is_usual_for(&self, document: &[u8]) -> bool {
        RowId::of_document(document).is_some_and(|usual| usual.as_bytes() == self.as_bytes())
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>, document: &[u8]) {
        let id = self.as_bytes();
        if self.is_usual_for(document) {
            out.push(0);
        } else {
            write_number(out, id.len() as u64 + 1);
            out.extend_from_slice(id);
        }
    }
}

pub(crate) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(length).ok()?)
    }

    pub fn number(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first()?;
            number |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.number()?;
        self.take(length)
    }

    pub fn row_id(&mut self, document: &'a [u8]) -> Option<RowId<'a>> {
        match self.number()? {
            0 => RowId::of_document(document),
            length => self.take(length - 1).map(RowId::Text),
        }
    }
}

//! The top-level fields of a raw document. Only those that are written get parsed, which takes many times their size.
//!
//! Text that is not UTF-8 is mended in the copies made here, as it is in rows. MongoDB keeps its own.

use bson::{Bson, Document, RawDocument, RawDocumentBuf, Utf8Lossy, cstr, error::Error};

/// Null if it is missing.
pub fn get(document: &RawDocument, name: &str) -> Result<Bson, Error> {
    for element in document.iter_elements() {
        let element = element?;
        if element.key().as_str() == name {
            let mut holder = RawDocumentBuf::new();
            holder.append(cstr!("v"), element.value_utf8_lossy()?);
            let Utf8Lossy(mut holder) = Utf8Lossy::<Document>::try_from(holder)?;
            return Ok(holder.remove("v").unwrap_or_default());
        }
    }
    Ok(Bson::Null)
}

/// The document with these fields in place of its own, and without those of `removed`.
pub fn replace(document: &RawDocument, fields: &RawDocument, removed: &[String]) -> Result<RawDocumentBuf, Error> {
    let mut names = fields.iter_elements().map(|field| Ok(field?.key().as_str())).collect::<Result<Vec<_>, Error>>()?;
    names.extend(removed.iter().map(String::as_str));
    let mut replaced = RawDocumentBuf::new();
    for element in document.iter_elements() {
        let element = element?;
        if !names.contains(&element.key().as_str()) {
            replaced.append(element.key(), element.value_utf8_lossy()?);
        }
    }
    for field in fields {
        let (name, value) = field?;
        replaced.append(name, value);
    }
    Ok(replaced)
}

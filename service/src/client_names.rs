//! The names that client SDKs accept in a schema.

/// SQLite allows 2,000, and `id` is one.
pub const COLUMNS_MAX: usize = 1999;

pub fn is_table(name: &str) -> bool {
    !name.is_empty() && !name.contains(is_refused)
}

/// Every table has `id` already, and SQLite ignores case.
pub fn is_column(name: &str) -> bool {
    is_table(name) && !name.eq_ignore_ascii_case("id")
}

/// The nearest name that [`is_table`].
pub fn table_for(collection: &str) -> String {
    collection.replace(is_refused, "_")
}

fn is_refused(c: char) -> bool {
    c.is_whitespace() || c.is_control() || "\"'%,.#[]\u{FEFF}".contains(c)
}

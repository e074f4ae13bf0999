//! Environment variables.

/// Looks one up.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// One of this process.
pub fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

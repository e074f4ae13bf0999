//! The parameters of a row that follows its parent.
//!
//! A document alone gives its own values and, last, its link. The link then gives way to the parameters of the parent,
//! which may have inherited some in turn. So `["open","task7"]` under a task with `["north"]` is `["open","north"]`.

use std::borrow::Cow;

use crate::interner::split_keys;

/// A row's parameters, before it has met its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Linked<'a> {
    /// The array, up to the comma before the link.
    own: &'a str,
    /// The parent's `_id`, as JSON.
    pub link: &'a str,
}

impl<'a> Linked<'a> {
    pub fn new(parameters: &'a str) -> Self {
        let link = split_keys(parameters).last().unwrap_or_default();
        let own = &parameters[..parameters.len().saturating_sub(link.len() + 1)];
        Self { own: own.strip_suffix(',').unwrap_or(own), link }
    }

    /// What [`Self::inherit`] needs of it, which is usually one byte.
    pub fn own(self) -> &'a str {
        self.own
    }

    /// From [`Self::own`], with no link.
    pub fn of_own(own: &'a str) -> Self {
        Self { own, link: "" }
    }

    pub fn inherit(self, from_parent: &str) -> Cow<'_, str> {
        if self.own == "[" {
            return from_parent.into();
        }
        let inherited = from_parent.strip_prefix('[').unwrap_or(from_parent);
        [self.own, if inherited == "]" { "" } else { "," }, inherited].concat().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_link_gives_way_to_the_parameters_of_the_parent() {
        for (own, link, from_parent, expected) in [
            ("[7]", "7", "[]", "[]"),
            ("[7]", "7", "[1,2]", "[1,2]"),
            (r#"["a,","b\",c"]"#, r#""b\",c""#, "[]", r#"["a,"]"#),
            (r#"[1,2,""]"#, r#""""#, r#"["x"]"#, r#"[1,2,"x"]"#),
        ] {
            let linked = Linked::new(own);
            assert_eq!((linked.link, &*linked.inherit(from_parent)), (link, expected));
        }
    }
}

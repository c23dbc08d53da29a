//! nginx's inheritance: a block takes a directive from outside only if it has none of that name.

use std::collections::HashMap;
use std::rc::Rc;

use super::directive::Directive;
use super::harmless;

#[derive(Clone)]
pub struct Scope<'a>(Rc<Level<'a>>);

struct Level<'a> {
    block: &'a [Directive],
    is_location: bool,
    by_name: HashMap<&'a str, Vec<&'a Directive>>,
    unknown: Vec<&'a Directive>,
    outer: Option<Scope<'a>>,
}

impl<'a> Scope<'a> {
    pub fn http(block: &'a [Directive]) -> Self {
        Self::new(block, false, None)
    }

    pub fn inside(&self, directive: &'a Directive) -> Self {
        Self::new(&directive.block, directive.name == "location", Some(self.clone()))
    }

    fn new(block: &'a [Directive], is_location: bool, outer: Option<Self>) -> Self {
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        for directive in block {
            by_name.entry(directive.name.as_str()).or_default().push(directive);
        }
        Self(Rc::new(Level {
            block,
            is_location,
            by_name,
            unknown: harmless::unknown_in(block, is_location),
            outer,
        }))
    }

    /// This block, then each one around it.
    pub fn levels(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |level| level.0.outer.as_ref())
    }

    pub fn is_location(&self) -> bool {
        self.0.is_location
    }

    /// Those of this very block that are neither carried over nor known to be harmless.
    pub fn unknown(&self) -> &[&'a Directive] {
        &self.0.unknown
    }

    /// Those of this very block with one of these names, as they were written.
    pub fn in_order(&self, names: &[&str]) -> Vec<&'a Directive> {
        self.0.block.iter().filter(|directive| names.contains(&directive.name.as_str())).collect()
    }

    /// Those written in this very block.
    pub fn own(&self, name: &str) -> &[&'a Directive] {
        self.0.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    /// Those of the innermost block that has any.
    pub fn all(&self, name: &str) -> &[&'a Directive] {
        match (self.own(name), &self.0.outer) {
            ([], Some(outer)) => outer.all(name),
            (own, _) => own,
        }
    }

    pub fn get(&self, name: &str) -> Option<&'a Directive> {
        self.all(name).first().copied()
    }

    /// Whether a `set` anywhere in this block gives the variable a value. Until then it is empty.
    pub fn sets(&self, variable: &str) -> bool {
        fn any_in(block: &[Directive], variable: &str) -> bool {
            let is_it = |set: &Directive| set.name == "set" && set.variable() == variable;
            block.iter().any(|directive| is_it(directive) || any_in(&directive.block, variable))
        }
        any_in(self.0.block, variable)
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.get(name).is_some_and(|directive| directive.has("on"))
    }
}

//! nginx's inheritance: a block takes a directive from outside only if it has none of that name.

use std::collections::HashMap;
use std::rc::Rc;

use super::syntax::Directive;

#[derive(Clone)]
pub struct Scope<'a>(Rc<Level<'a>>);

struct Level<'a> {
    by_name: HashMap<&'a str, Vec<&'a Directive>>,
    outer: Option<Scope<'a>>,
}

impl<'a> Scope<'a> {
    pub fn outermost(block: &'a [Directive]) -> Self {
        Self::new(block, None)
    }

    pub fn inside(&self, directive: &'a Directive) -> Self {
        Self::new(&directive.block, Some(self.clone()))
    }

    fn new(block: &'a [Directive], outer: Option<Self>) -> Self {
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        for directive in block {
            by_name.entry(directive.name.as_str()).or_default().push(directive);
        }
        Self(Rc::new(Level { by_name, outer }))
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

    pub fn is_on(&self, name: &str) -> bool {
        self.get(name).is_some_and(|directive| directive.has("on"))
    }
}

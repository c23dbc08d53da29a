//! What a pattern uses, as far as that decides how it can be compiled.

use regex_syntax::ast::{self, Ast, ClassPerl, ClassSetItem, Flag, Flags, GroupKind, Visitor};

#[derive(Default)]
pub struct Survey {
    /// Each `\d`, `\w`, `\s` and their negations, in order.
    pub classes: Vec<ClassPerl>,
    /// The name, if any, of each group that captures, in order.
    pub groups: Vec<Option<String>>,
    names_foreign_characters: bool,
    /// Has a `\p` class or the flag `u` or `R`, which only the compiler can check or interpret.
    pub is_unusual: bool,
}

impl Survey {
    pub fn of(ast: &Ast) -> Self {
        let Ok(survey) = ast::visit(ast, Self::default());
        survey
    }

    pub fn can_narrow(&self) -> bool {
        !self.names_foreign_characters && !self.is_unusual
    }

    fn note_flags(&mut self, flags: &Flags) {
        self.is_unusual |= [Flag::Unicode, Flag::CRLF].into_iter().any(|it| flags.flag_state(it).is_some());
    }
}

impl Visitor for Survey {
    type Output = Self;
    type Err = std::convert::Infallible;

    fn finish(self) -> Result<Self, Self::Err> {
        Ok(self)
    }

    fn visit_pre(&mut self, ast: &Ast) -> Result<(), Self::Err> {
        match ast {
            Ast::ClassPerl(class) => self.classes.push((**class).clone()),
            Ast::Literal(literal) => self.names_foreign_characters |= !literal.c.is_ascii(),
            Ast::ClassUnicode(_) => self.is_unusual = true,
            Ast::Flags(set) => self.note_flags(&set.flags),
            Ast::Group(group) => match &group.kind {
                GroupKind::CaptureIndex(_) => self.groups.push(None),
                GroupKind::CaptureName { name, .. } => self.groups.push(Some(name.name.clone())),
                GroupKind::NonCapturing(flags) => self.note_flags(flags),
            },
            _ => {}
        }
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), Self::Err> {
        match item {
            ClassSetItem::Perl(class) => self.classes.push(class.clone()),
            ClassSetItem::Literal(last) | ClassSetItem::Range(ast::ClassSetRange { end: last, .. }) => {
                self.names_foreign_characters |= !last.c.is_ascii();
            }
            ClassSetItem::Unicode(_) => self.is_unusual = true,
            _ => {}
        }
        Ok(())
    }
}

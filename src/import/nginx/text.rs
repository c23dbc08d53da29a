//! Text whose variables have been traced back to what a client sends.

use super::pattern::Pattern;

#[derive(Clone, PartialEq)]
pub enum Piece {
    Fixed(String),
    /// As it is written in a key, a condition or a template.
    Attribute(String),
    /// A group of a pattern that the request's path matches.
    Group(Pattern, usize),
}

/// No fixed piece is empty, or next to another.
#[derive(Clone, Default, PartialEq)]
pub struct Text(Vec<Piece>);

impl Text {
    pub fn attribute(name: impl Into<String>) -> Self {
        Self(vec![Piece::Attribute(name.into())])
    }

    pub fn pieces(&self) -> &[Piece] {
        &self.0
    }

    /// `None` if it depends on the request.
    pub fn fixed(&self) -> Option<&str> {
        match self.pieces() {
            [] | [Piece::Fixed(_)] => Some(self.beginning()),
            _ => None,
        }
    }

    pub fn beginning(&self) -> &str {
        if let Some(Piece::Fixed(text)) = self.0.first() { text } else { "" }
    }

    pub fn as_attribute(&self) -> Option<&str> {
        if let [Piece::Attribute(name)] = self.pieces() { Some(name) } else { None }
    }

    pub fn then(self, more: impl Into<Self>) -> Self {
        self.0.into_iter().chain(more.into().0).collect()
    }

    /// Without the first `length` bytes of its beginning.
    pub fn after(&self, length: usize) -> Self {
        let others = self.0.iter().skip((!self.beginning().is_empty()).into()).cloned();
        Self::from(&self.beginning()[length..]).then(Self::from_iter(others))
    }

    /// Splits at the first `mark` in a fixed piece, which is left out.
    pub fn split_once(&self, mark: &str) -> Option<(Self, Self)> {
        self.0.iter().enumerate().find_map(|(at, piece)| {
            let Piece::Fixed(text) = piece else { return None };
            let (before, after) = text.split_once(mark)?;
            Some((
                Self(self.0[..at].into()).then(before),
                Self::from(after).then(Self(self.0[at + 1..].into())),
            ))
        })
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self::from_iter([Piece::Fixed(text.into())])
    }
}

impl FromIterator<Piece> for Text {
    fn from_iter<I: IntoIterator<Item = Piece>>(pieces: I) -> Self {
        let mut all = Vec::new();
        for piece in pieces {
            match (all.last_mut(), piece) {
                (_, Piece::Fixed(more)) if more.is_empty() => {}
                (Some(Piece::Fixed(text)), Piece::Fixed(more)) => *text += &more,
                (_, piece) => all.push(piece),
            }
        }
        Self(all)
    }
}

/// Whether a request can come without `attribute`, which nginx then reads as empty text.
pub fn is_optional(attribute: &str) -> bool {
    attribute == "query_string" || (attribute.contains(':') && attribute != "header:host")
}

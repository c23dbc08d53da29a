//! What has been found in a request's token or body.
//!
//! Admission reads neither. Whoever does hands over the values of the names that the configuration
//! uses, and nothing else is kept.

use std::cell::LazyCell;

use bytes::Bytes;

use super::rejection::Rejection;

/// Values by name, in their normal form. None is empty, and none is there twice.
#[derive(Debug, Default, PartialEq)]
pub struct Fields(Vec<(Box<str>, Vec<Text>)>);

type Text = Box<[u8]>;

impl Fields {
    pub fn get(&self, name: &str) -> &[Text] {
        self.0.iter().find(|(known, _)| **known == *name).map_or(&[], |(_, values)| values)
    }

    pub fn add(&mut self, name: &str, value: &[u8]) {
        match self.0.iter_mut().find(|(known, _)| **known == *name) {
            _ if value.is_empty() => {}
            Some((_, values)) if values.iter().any(|known| **known == *value) => {}
            Some((_, values)) => values.push(value.into()),
            None => self.0.push((name.into(), vec![value.into()])),
        }
    }

    /// About how much memory they take.
    pub fn bytes(&self) -> usize {
        self.0.iter().flat_map(|(_, values)| values).map(|value| value.len() + size_of_val(value)).sum()
    }
}

type Parse = Box<dyn FnOnce() -> Result<Fields, Rejection>>;

/// A whole body, which is not compressed.
pub struct WholeBody {
    pub bytes: Bytes,
    fields: LazyCell<Result<Fields, Rejection>, Parse>,
    #[cfg(feature = "server")]
    pub(super) token_estimate: std::cell::OnceCell<crate::measure::Estimate>,
}

impl WholeBody {
    /// `parse` is called only if a field is asked for.
    pub fn new(bytes: Bytes, parse: impl FnOnce() -> Result<Fields, Rejection> + 'static) -> Self {
        Self {
            bytes,
            fields: LazyCell::new(Box::new(parse)),
            #[cfg(feature = "server")]
            token_estimate: Default::default(),
        }
    }

    pub(super) fn fields(&self) -> Result<&Fields, Rejection> {
        self.fields.as_ref().map_err(Rejection::clone)
    }
}

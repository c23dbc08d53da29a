//! The segments of a path, as a route or a condition writes them.

use std::fmt::{self, Formatter};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Segment {
    /// `*`
    Any,
    /// Percent-decoded and in ASCII lower case.
    Literal(Vec<u8>),
}

pub(super) fn write_path(f: &mut Formatter<'_>, segments: &[Segment]) -> fmt::Result {
    if segments.is_empty() {
        return f.write_str("/");
    }
    segments.iter().try_for_each(|segment| match segment {
        Segment::Any => f.write_str("/*"),
        Segment::Literal(bytes) => {
            write!(f, "/{}", percent_encoding::percent_encode(bytes, percent_encoding::CONTROLS))
        }
    })
}

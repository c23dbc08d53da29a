//! What any part of the file may mention, gathered as the parts are read.

use super::files::Files;
use super::vocabulary::Vocabulary;

pub struct Mentions {
    pub files: Files,
    pub vocabulary: Vocabulary,
}

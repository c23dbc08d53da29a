//! The form in which the name of an account is compared.

/// In lower case and without outer spaces, as login forms take it.
///
/// Some of them compare in upper case, where `ı` and `ſ` become `I` and `S`. So that comes first.
pub fn matched(value: &[u8]) -> Vec<u8> {
    let is_padding = |c: char| c.is_whitespace() || c.is_control() || c == '\u{feff}';
    match str::from_utf8(value) {
        Ok(text) => text.trim_matches(is_padding).to_uppercase().to_lowercase().into_bytes(),
        Err(_) => value.trim_ascii().to_ascii_lowercase(),
    }
}

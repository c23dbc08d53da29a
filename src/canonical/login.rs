//! The form in which the name of an account, or of a form's field, is compared.

/// In lower case and without outer spaces, as login forms take it.
///
/// Some of them compare in upper case, where `ı` and `ſ` become `I` and `S`. So that comes first.
pub fn matched_text(text: &str) -> String {
    let is_padding = |c: char| c.is_whitespace() || c.is_control() || c == '\u{feff}';
    text.trim_matches(is_padding).to_uppercase().to_lowercase()
}

pub fn matched(value: &[u8]) -> Vec<u8> {
    str::from_utf8(value)
        .map_or_else(|_| value.trim_ascii().to_ascii_lowercase(), |text| matched_text(text).into())
}

/// Frameworks read `user[email]` as JSON's `user.email`, and `email[]` or `email[0]` as a list.
pub fn field_name(name: &str) -> String {
    let name = matched_text(name);
    if !name.contains('[') {
        return name;
    }
    let levels = name.split(['[', ']']).filter(|level| !level.bytes().all(|byte| byte.is_ascii_digit()));
    Vec::from_iter(levels).join(".")
}

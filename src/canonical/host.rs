//! The form in which hosts are compared.

use std::borrow::Cow;

/// `authority` in lower case, without its user, port or final dot.
pub fn matched(authority: &str) -> Cow<'_, str> {
    // `str`'s own searches take longer to set up than a host takes to read.
    let last = |text: &str, wanted: u8| text.bytes().rposition(|byte| byte == wanted);
    let host = last(authority, b'@').map_or(authority, |at| &authority[at + 1..]);
    let host = last(host, b':').filter(|_| !host.ends_with(']')).map_or(host, |colon| &host[..colon]);
    let host = host.trim_end_matches('.');
    if host.bytes().any(|byte| byte.is_ascii_uppercase()) {
        host.to_ascii_lowercase().into()
    } else {
        host.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_a_host_match_alike() {
        for spelling in ["a.test", "A.Test", "a.test:80", "a.test.", "u:p@a.TEST.:"] {
            assert_eq!(matched(spelling), "a.test");
        }
        assert_eq!([matched("[::1]"), matched("[::1]:80")], ["[::1]"; 2]);
    }
}

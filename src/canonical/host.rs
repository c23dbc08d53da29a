//! The form in which hosts are compared.

use std::borrow::Cow;

/// `authority` in lower case, without its user, port or final dot.
pub fn matched(authority: &str) -> Cow<'_, str> {
    let host = authority.rsplit('@').next().unwrap_or(authority);
    let host = match host.rsplit_once(':') {
        Some((name, port)) if !port.ends_with(']') => name,
        _ => host,
    };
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

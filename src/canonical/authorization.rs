//! The form in which `Authorization` values are compared.
//!
//! Servers accept a scheme in any case and spacing, and decode Base64 loosely. The form here is the
//! one that clients usually send, so that the usual spelling keeps its stored fingerprint.

use std::borrow::Cow;

use base64::Engine;
use base64::alphabet;
use base64::engine::general_purpose::{GeneralPurpose, NO_PAD, STANDARD};

/// `None` if servers would disagree on which credentials `value` holds. A scheme other than `Basic`
/// and `Bearer` is left as it is.
pub fn matched(value: &[u8]) -> Option<Cow<'_, [u8]>> {
    let mut words = value.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let (Some(scheme), Some(credentials)) = (words.next(), words.next()) else { return Some(value.into()) };
    let form = if scheme.eq_ignore_ascii_case(b"bearer") {
        match value.strip_prefix(b"Bearer ") {
            Some(rest) if rest.len() == credentials.len() => value.into(),
            _ => [b"Bearer ", credentials].concat().into(),
        }
    } else if scheme.eq_ignore_ascii_case(b"basic") {
        format!("Basic {}", STANDARD.encode(decode_loosely(credentials)?)).into_bytes().into()
    } else {
        return Some(value.into());
    };
    words.next().is_none().then_some(form)
}

/// The user that `value` names, which is empty unless its scheme is `Basic`. `None` as for [`matched`].
pub fn basic_user(value: &[u8]) -> Option<Vec<u8>> {
    let form = matched(value)?;
    let credentials = decode_loosely(form.strip_prefix(b"Basic ").unwrap_or_default())?;
    credentials.split(|&byte| byte == b':').next().map(Vec::from)
}

/// Reads either alphabet, and passes over padding, spare bits and foreign bytes.
fn decode_loosely(text: &[u8]) -> Option<Vec<u8>> {
    const LOOSE: GeneralPurpose =
        GeneralPurpose::new(&alphabet::STANDARD, NO_PAD.with_decode_allow_trailing_bits(true));
    let digit = |&byte: &u8| match byte {
        b'-' | b'+' => Some(b'+'),
        b'_' | b'/' => Some(b'/'),
        _ => byte.is_ascii_alphanumeric().then_some(byte),
    };
    let (data, padding) = text.split_at(text.iter().position(|&byte| byte == b'=').unwrap_or(text.len()));
    // Some decoders stop at the padding, and others go on.
    if padding.iter().any(|byte| digit(byte).is_some()) {
        return None;
    }
    let mut digits: Vec<_> = data.iter().filter_map(digit).collect();
    // A last digit on its own holds no whole byte.
    if digits.len() % 4 == 1 {
        digits.pop();
    }
    LOOSE.decode(digits).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_match_the_usual_one() {
        for (usual, others) in [
            ("Bearer a.b-C", &["bearer a.b-C", "BEARER \t a.b-C"][..]),
            ("Basic YW5uOnB3MQ==", &["bAsIc   YW5uOnB3MQ", "Basic YW5uOnB3MR==", "Basic YW5u.OnB3MQ====="]),
            ("Basic YTo/Pz4+", &["Basic YTo_Pz4-", "Basic YTo/Pz4+A", "Basic \"YTo/Pz4+\""]),
            ("Digest a=1,  b=2", &[]),
            ("bare-key", &[]),
        ] {
            for spelling in others.iter().chain([&usual]) {
                assert_eq!(matched(spelling.as_bytes()).as_deref(), Some(usual.as_bytes()), "{spelling}");
            }
        }
    }

    #[test]
    fn credentials_that_servers_disagree_on_have_no_form() {
        for value in ["Bearer a b", "Basic YW5u OnB3MQ==", "Basic YW5uOnB3MQ==YQ"] {
            assert_eq!(matched(value.as_bytes()), None, "{value}");
        }
    }
}

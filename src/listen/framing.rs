//! Spotting a head that has both `Content-Length` and `Transfer-Encoding`.
//!
//! hyper resolves the conflict silently, by dropping the length. A load balancer in front of us may
//! have resolved it the other way, so we refuse such a request, and only the raw bytes show it.

const LENGTH: &[u8] = b"content-length:";
const ENCODING: &[u8] = b"transfer-encoding:";

/// Reads heads in pieces of any size.
#[derive(Default)]
pub struct Scanner {
    /// The start of a line that an earlier piece left unfinished.
    partial: [u8; ENCODING.len()],
    partial_len: usize,
    has_length: bool,
    has_encoding: bool,
}

impl Scanner {
    /// True if `piece` ends a head that has both fields. What follows a head that has either is a
    /// body, and is not looked at.
    pub fn finds_conflict(&mut self, piece: &[u8]) -> bool {
        // Most pieces are a whole head in which no name even ends as `Transfer-Encoding` does.
        let pairs = piece.iter().zip(piece.iter().skip(1));
        let may_encode = pairs.fold(false, |found, (a, b)| found | (a | 0x20 == b'g') & (*b == b':'));
        if !may_encode && !self.has_encoding && self.partial_len == 0 && piece.ends_with(b"\n\r\n") {
            self.has_length = false;
            return false;
        }
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', piece) {
            let mut line = &piece[start..end];
            start = end + 1;
            if self.partial_len > 0 {
                self.keep(line);
                line = &self.partial[..std::mem::take(&mut self.partial_len)];
            }
            self.has_length |= starts_with(line, LENGTH);
            self.has_encoding |= starts_with(line, ENCODING);
            if matches!(line, b"" | b"\r") && (self.has_length || self.has_encoding) {
                let head = std::mem::take(self);
                return head.has_length && head.has_encoding;
            }
        }
        self.keep(&piece[start..]);
        false
    }

    fn keep(&mut self, bytes: &[u8]) {
        for (slot, &byte) in self.partial[self.partial_len..].iter_mut().zip(bytes) {
            *slot = byte;
            self.partial_len += 1;
        }
    }
}

fn starts_with(line: &[u8], name: &[u8]) -> bool {
    line.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    const FIELDS: &[&str] = &[
        "Content-Length: 5",
        "TRANSFER-ENCODING:chunked",
        "X-Content-Length: 5",
        "Note: transfer-encoding: chunked",
        "a:",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_conflict_is_found_however_the_head_is_cut(
            fields in prop::collection::vec(select(FIELDS), 1..6),
            newline in select(&["\r\n", "\n"][..]),
            piece in 1..80_usize,
        ) {
            let head = ["POST / HTTP/1.1", &fields.join(newline), "", ""].join(newline);
            let mut scanner = Scanner::default();
            let found = head.as_bytes().chunks(piece).any(|it| scanner.finds_conflict(it));
            prop_assert_eq!(found, fields.contains(&FIELDS[0]) && fields.contains(&FIELDS[1]));
        }
    }

    #[test]
    fn a_body_that_quotes_both_fields_is_no_conflict() {
        let request =
            b"PUT / HTTP/1.1\r\nContent-Length: 99\r\n\r\nContent-Length: 1\nTransfer-Encoding: x\n\n";
        assert!(!Scanner::default().finds_conflict(request));
    }
}

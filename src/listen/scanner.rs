//! Two things that must be done to an HTTP/1 request's raw bytes, before hyper parses them.
//!
//! hyper refuses a query with a raw `"`, `<`, `>` or a byte that is not UTF-8, all of which real
//! clients send, so we percent-encode those. And given both `Content-Length` and
//! `Transfer-Encoding`, it silently drops the length. A load balancer in front of us may have
//! chosen the other way, so we refuse such a request.
//!
//! Both need to know where each head starts, also among pipelined requests, so the scanner follows
//! the framing. It checks nothing else: on bytes that hyper rejects, the connection ends anyway.

use percent_encoding::percent_encode_byte;

use super::limits;

/// Reads a connection's bytes in pieces of any size.
#[derive(Default)]
pub struct Scanner {
    place: Place,
    /// Bytes of a body that come before the next line.
    skip: u64,
    /// The start of a line that an earlier piece left unfinished.
    partial: Vec<u8>,
    is_ambiguous: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    RequestLine,
    /// The rest of a request line, after its `?`.
    Query,
    Fields {
        length: Option<u64>,
        is_chunked: bool,
    },
    ChunkSize,
    Trailers,
    /// These bytes are not HTTP/1 as we can follow it, and are left alone.
    Lost,
}

fn needs_encoding(byte: u8) -> bool {
    (byte == b'"') | (byte == b'<') | (byte == b'>') | (byte > 127)
}

impl Scanner {
    /// Whether a head so far has had both fields, or may have.
    pub fn is_ambiguous(&self) -> bool {
        self.is_ambiguous || self.place == Place::Lost
    }

    /// Returns what hyper should get in place of `piece`, if that differs.
    pub fn scan(&mut self, piece: &[u8]) -> Option<Vec<u8>> {
        if self.place == Place::RequestLine && self.skip == 0 && self.partial.is_empty() && is_plain(piece) {
            return None;
        }
        let (mut repaired, mut copied, mut at) = (Vec::new(), 0, 0);
        while self.place != Place::Lost {
            let skipped = self.skip.min((piece.len() - at) as u64);
            self.skip -= skipped;
            at += skipped as usize;
            let rest = &piece[at..];
            let end = match self.place {
                Place::RequestLine => memchr::memchr2(b'\n', b'?', rest),
                _ => memchr::memchr(b'\n', rest),
            };
            let text = &rest[..end.unwrap_or(rest.len())];
            if self.place == Place::Query {
                for (place, &byte) in (at..).zip(text).filter(|(_, byte)| needs_encoding(**byte)) {
                    repaired.extend(&piece[copied..place]);
                    repaired.extend(percent_encode_byte(byte).bytes());
                    copied = place + 1;
                }
            }
            let Some(end) = end else {
                self.keep(text);
                break;
            };
            let mut line = std::mem::take(&mut self.partial);
            let line = if line.is_empty() {
                text
            } else {
                line.extend(text);
                &line
            };
            self.place = self.after(line.trim_ascii_end(), rest[end]).unwrap_or(Place::Lost);
            at += end + 1;
        }
        (copied > 0).then(|| [&repaired, &piece[copied..]].concat())
    }

    fn keep(&mut self, start_of_line: &[u8]) {
        self.partial.extend(start_of_line);
        if self.partial.len() > limits::HEAD_BYTES {
            (self.place, self.partial) = (Place::Lost, Vec::new());
        }
    }

    /// Where the stream is once `line` has ended with `ending`.
    fn after(&mut self, line: &[u8], ending: u8) -> Option<Place> {
        Some(match (self.place, line) {
            (Place::RequestLine, []) if ending == b'\n' => Place::RequestLine,
            (Place::RequestLine, _) if !starts_with_method(line) => return None,
            (Place::RequestLine, _) if ending == b'?' => Place::Query,
            (Place::RequestLine | Place::Query, _) => Place::Fields { length: None, is_chunked: false },
            (Place::Fields { length, is_chunked: true }, []) => {
                self.is_ambiguous |= length.is_some();
                Place::ChunkSize
            }
            (Place::Fields { length, .. }, []) => {
                self.skip = length.unwrap_or(0);
                Place::RequestLine
            }
            (Place::Fields { length, is_chunked }, _) => match value_of(line, b"content-length:") {
                Some(value) => Place::Fields { length: Some(number(value.trim_ascii(), 10)?), is_chunked },
                None => {
                    let is_chunked = is_chunked || value_of(line, b"transfer-encoding:").is_some();
                    Place::Fields { length, is_chunked }
                }
            },
            (Place::ChunkSize, _) => match number(line.split(|it| !it.is_ascii_hexdigit()).next()?, 16)? {
                0 => Place::Trailers,
                size => {
                    self.skip = size.checked_add(b"\r\n".len() as u64)?;
                    Place::ChunkSize
                }
            },
            (Place::Trailers, []) => Place::RequestLine,
            (place @ (Place::Trailers | Place::Lost), _) => place,
        })
    }
}

/// Most pieces are whole heads with nothing to encode, in which no name even ends as
/// `Content-Length` or `Transfer-Encoding` does. This has no branch, so it is vectorised.
fn is_plain(piece: &[u8]) -> bool {
    let may_frame = |a: u8, b: u8| ((a | 0x20 == b'g') | (a | 0x20 == b'h')) & (b == b':');
    let pairs = piece.iter().zip(piece.iter().skip(1));
    piece.ends_with(b"\n\r\n")
        && !pairs.fold(false, |found, (&a, &b)| found | may_frame(a, b) | needs_encoding(a))
}

/// A client may send a tunnel's first bytes before it has the 101, and they must not be changed.
fn starts_with_method(line: &[u8]) -> bool {
    let method = line.split(|&byte| byte == b' ').next().unwrap_or(line);
    http::Method::from_bytes(method).is_ok()
}

fn value_of<'a>(line: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let (start, value) = line.split_at_checked(name.len())?;
    start.eq_ignore_ascii_case(name).then_some(value)
}

fn number(digits: &[u8], radix: u32) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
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

    /// `@` stands for text to encode. The bodies look like heads, and must stay as they are.
    const REQUESTS: &[&str] = &[
        "GET / HTTP/1.1\r\nHost: a\r\n\r\n",
        "\r\nGET /a?q=@&r=?@ HTTP/1.1\nReferer: /?\"é\n\n",
        "PUT /?@ HTTP/1.1\r\ncontent-LENGTH:\t010 \r\n\r\nGET /?\"\n\r\n",
        "PUT / HTTP/1.1\r\nContent-Length: 40\r\n\r\nContent-Length: 1\nTransfer-Encoding: x\n\n",
        "PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0A ;x=\"?\"\r\n\r\n\r\nA /?<\n\r\n0\r\nA: /?>\r\n\r\n",
    ];

    fn scanned(stream: &str, piece: usize) -> (String, bool) {
        let mut scanner = Scanner::default();
        let pieces = stream.as_bytes().chunks(piece).map(|it| scanner.scan(it).unwrap_or_else(|| it.into()));
        (String::from_utf8(pieces.flatten().collect()).unwrap(), scanner.is_ambiguous())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_conflict_is_found_behind_any_requests_however_they_are_cut(
            before in prop::collection::vec(select(REQUESTS), 0..3),
            fields in prop::collection::vec(select(FIELDS), 1..6),
            newline in select(&["\r\n", "\n"][..]),
            piece in 1..200_usize,
        ) {
            let head = ["POST / HTTP/1.1", &fields.join(newline), "", ""].join(newline);
            let (_, found) = scanned(&(before.concat() + &head), piece);
            prop_assert_eq!(found, fields.contains(&FIELDS[0]) && fields.contains(&FIELDS[1]));
        }

        #[test]
        fn only_queries_are_encoded_however_the_stream_is_cut(
            requests in prop::collection::vec(select(REQUESTS), 1..6),
            piece in 1..200_usize,
        ) {
            let stream = requests.concat();
            let expected = stream.replace('@', "%22%3C{%C3%A9%3E");
            prop_assert_eq!(scanned(&stream.replace('@', "\"<{é>"), piece), (expected, false));
        }
    }

    #[test]
    fn a_tunnels_early_bytes_are_left_alone() {
        assert_eq!(Scanner::default().scan(b"GET / HTTP/1.1\r\nUpgrade: x\r\n\r\n\x81\x85?\xff\n"), None);
    }
}

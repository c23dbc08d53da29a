//! The head of an HTTP/1.1 request as it was written, in case it has to be sent again.
//!
//! hyper consumes a request as it writes it. Copying every request's header map against a rare
//! retry costs far more than keeping the bytes and parsing them when that retry comes.

use http::Request;

#[derive(Default)]
pub struct SentHead(Vec<u8>);

impl SentHead {
    /// `written` starts with a whole head, and may go on into the body.
    pub fn record(&mut self, written: &[u8]) {
        const END: &[u8] = b"\r\n\r\n";
        let length = match written.len() < 1024 {
            true => written.len(),
            false => memchr::memmem::find(written, END).map_or(0, |at| at + END.len()),
        };
        self.0.clear();
        self.0.extend_from_slice(&written[..length]);
    }

    pub fn parse<B: Default>(&self) -> Option<Request<B>> {
        let mut fields = vec![httparse::EMPTY_HEADER; memchr::memchr_iter(b'\n', &self.0).count()];
        let mut parsed = httparse::Request::new(&mut fields);
        parsed.parse(&self.0).ok().filter(httparse::Status::is_complete)?;
        let start = Request::builder().method(parsed.method?).uri(parsed.path?);
        let head = parsed.headers.iter().fold(start, |head, field| head.header(field.name, field.value));
        head.body(B::default()).ok()
    }
}

#[cfg(test)]
mod tests {
    use http::Method;
    use http::request::Parts;

    use super::*;

    #[test]
    fn a_head_comes_back_whole_and_without_its_body() {
        for body in ["", &"a: b\r\n\r\n".repeat(500)] {
            let mut sent = SentHead::default();
            sent.record(
                &[&b"PUT /a%2Fb?c HTTP/1.1\r\nx: 1\r\nx: \xff\r\nempty: \r\n\r\n"[..], body.as_bytes()]
                    .concat(),
            );
            let (Parts { method, uri, headers, .. }, ()) = sent.parse().unwrap().into_parts();
            let fields: Vec<_> =
                headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())).collect();
            assert_eq!((method, uri.to_string().as_str()), (Method::PUT, "/a%2Fb?c"));
            assert_eq!(fields, [("x", &b"1"[..]), ("x", b"\xff"), ("empty", b"")]);
        }
    }
}

//! The head of an HTTP/1.1 request as it was written, in case it has to be sent again.
//!
//! hyper consumes a request as it writes it. Copying every request's header map against a rare
//! retry costs far more than keeping the bytes and parsing them when that retry comes.

use http::Request;

#[derive(Default)]
pub struct SentHead(Vec<u8>);

impl SentHead {
    pub fn record(&mut self, head: &[u8]) {
        head.clone_into(&mut self.0);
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
    fn a_head_comes_back_whole() {
        let mut sent = SentHead::default();
        sent.record(b"PUT /a%2Fb?c HTTP/1.1\r\nx: 1\r\nx: \xff\r\nempty: \r\n\r\n");
        let (Parts { method, uri, headers, .. }, ()) = sent.parse().unwrap().into_parts();
        let fields: Vec<_> = headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())).collect();
        assert_eq!((method, uri.to_string().as_str()), (Method::PUT, "/a%2Fb?c"));
        assert_eq!(fields, [("x", &b"1"[..]), ("x", b"\xff"), ("empty", b"")]);
    }
}

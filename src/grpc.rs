//! A gRPC call that fails still has HTTP status 200. Its real result is in `grpc-status`: in the
//! head if it failed at once, and otherwise in the trailers.

use http::{HeaderMap, HeaderValue, StatusCode};

pub fn is_grpc(content_type: &HeaderValue) -> bool {
    content_type.as_bytes().starts_with(b"application/grpc")
}

/// The HTTP status that the `grpc-status` in a head or in trailers stands for, by the mapping in
/// `google.rpc.Code`. A code that cannot be read is `UNKNOWN`.
pub fn http_status(fields: &HeaderMap) -> Option<StatusCode> {
    let code = fields.get("grpc-status")?.to_str().ok().and_then(|code| code.parse::<u8>().ok());
    let status = match code {
        Some(0) => 200,
        Some(1) => 499,
        Some(3 | 9 | 11) => 400,
        Some(4) => 504,
        Some(5) => 404,
        Some(6 | 10) => 409,
        Some(7) => 403,
        Some(8) => 429,
        Some(12) => 501,
        Some(14) => 503,
        Some(16) => 401,
        _ => 500,
    };
    StatusCode::from_u16(status).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_code_stands_for_its_usual_status() {
        let status = |code: &str| {
            let fields = HeaderMap::from_iter([("grpc-status".parse().unwrap(), code.parse().unwrap())]);
            http_status(&fields).unwrap().as_u16()
        };
        assert_eq!(
            Vec::from_iter((0..=17).map(|code| status(&code.to_string()))),
            [200, 499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 501, 500, 503, 500, 401, 500]
        );
        assert_eq!((status("ok"), http_status(&HeaderMap::new())), (500, None));
    }
}

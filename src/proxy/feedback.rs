//! What an upstream's answer tells an adaptive limit.

use http::{Response, StatusCode};

use crate::grpc;
use crate::limit::Stopwatch;
use crate::upstream::{Error, ResponseBody};

/// Other errors than these are left out. A client can cause them at will, and they are often quick.
pub fn report(stopwatch: Stopwatch, result: &Result<Response<Box<ResponseBody>>, Error>) {
    match result {
        Ok(response) => match grpc::http_status(response.headers()).unwrap_or(response.status()) {
            StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE | StatusCode::GATEWAY_TIMEOUT => {
                stopwatch.failed();
            }
            status if status.as_u16() < 400 => stopwatch.answered(response.body().upload_wait()),
            _ => {}
        },
        Err(Error::Unreachable(_) | Error::Broken(_) | Error::TimedOut) => stopwatch.failed(),
        Err(_) => {}
    }
}

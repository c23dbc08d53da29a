//! Ending an HTTP/2 stream whose client has stopped reading it.
//!
//! Such a stream holds an upstream connection and perhaps a slot, while other streams keep its
//! connection alive. hyper stops polling a body that the client has no window for, so the body
//! cannot time itself out. The stream's task does it instead, and dropping the task resets the stream.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep};

use super::limits;
use super::service::Session;

/// Gives each stream of one connection a task.
#[derive(Clone)]
pub struct Executor(pub Rc<Session>);

impl<F: Future<Output = ()> + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, stream: F) {
        tokio::task::spawn_local(UnlessStalled { stream, session: self.0.clone(), deadline: None });
    }
}

pin_project! {
    struct UnlessStalled<F> {
        #[pin]
        stream: F,
        session: Rc<Session>,
        // Set only while the stream waits for its client.
        deadline: Option<Pin<Box<Sleep>>>,
    }
}

impl<F: Future<Output = ()>> Future for UnlessStalled<F> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.project();
        this.session.polled_awaits_service.set(None);
        if this.stream.poll(cx).is_ready() {
            return Poll::Ready(());
        }
        if let Some(awaits_service) = this.session.polled_awaits_service.get() {
            *this.deadline = (!awaits_service).then(|| Box::pin(sleep(limits::STALLED_READER)));
        }
        this.deadline.as_mut().map_or(Poll::Pending, |deadline| deadline.as_mut().poll(cx))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::convert::Infallible;
    use std::time::Duration;

    use bytes::Bytes;
    use http::{Request, Response};
    use http_body::{Body, Frame};
    use hyper::server::conn::http2::Builder;
    use hyper_util::rt::TokioIo;
    use tokio::task::{LocalSet, spawn_local};
    use tokio::time::Instant;

    use super::*;
    use crate::listen::service::HyperService;

    /// Repeats its bytes for ever.
    struct Endless(Bytes);

    impl From<Bytes> for Endless {
        fn from(bytes: Bytes) -> Self {
            Self(bytes)
        }
    }

    impl Body for Endless {
        type Data = Bytes;
        type Error = Infallible;

        fn poll_frame(
            self: Pin<&mut Self>,
            _: &mut Context<'_>,
        ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
            Poll::Ready(Some(Ok(Frame::data(self.0.clone()))))
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_unread_stream_is_reset_while_a_slow_reader_and_a_slow_service_go_on() {
        let test = async {
            let (near, far) = tokio::io::duplex(4096);
            let session = Session::new(Rc::default(), Rc::new(|_| {}), None);
            let handler = tower::service_fn(async |request: Request<_>| {
                sleep(Duration::from_secs(request.uri().path()[1..].parse().unwrap())).await;
                Ok::<_, Infallible>(Response::new(Endless(Bytes::from_static(b"0123456789"))))
            });
            let service = HyperService { handler: RefCell::new(handler), session: session.clone() };
            spawn_local(Builder::new(Executor(session)).serve_connection(TokioIo::new(far), service));
            let handshake = h2::client::Builder::new().initial_window_size(10).handshake::<_, Bytes>(near);
            let (mut client, connection) = handshake.await.unwrap();
            spawn_local(connection);
            let [unread, slowly_read, late] = ["http://a/0", "http://a/0", "http://a/200"]
                .map(|url| client.send_request(Request::get(url).body(()).unwrap(), true).unwrap().0);

            let (started, mut unread) = (Instant::now(), unread.await.unwrap().into_body());
            let reset = spawn_local(async move {
                while unread.data().await.unwrap().is_ok() {}
                started.elapsed()
            });
            let mut slowly_read = slowly_read.await.unwrap().into_body();
            for _ in 0..4 {
                let data = slowly_read.data().await.unwrap().unwrap();
                sleep(Duration::from_secs(50)).await;
                slowly_read.flow_control().release_capacity(data.len()).unwrap();
            }
            assert_eq!(reset.await.unwrap(), limits::STALLED_READER);
            assert_eq!(late.await.unwrap().status(), 200);
        };
        LocalSet::new().run_until(test).await;
    }
}

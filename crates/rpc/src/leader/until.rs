//! Breaks off a call, at whatever stage, when the controller that answers it no longer counts.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use bytes::Bytes;
use http::Response;
use hyper::body::Frame;
use tonic::Status;
use tonic::body::Body;

/// The reply to `call`, which fails with the outcome of `end` once there is one, also halfway through a stream.
///
/// Once `may_go_on` is false it must stay so, and `end` must follow: the call is neither polled nor dropped.
pub async fn until<E: From<Status>>(
    call: impl Future<Output = Result<Response<Body>, E>>,
    end: impl Future<Output = Status> + Send + 'static,
    may_go_on: impl Fn() -> bool + Send + Unpin + 'static,
) -> Result<Response<Body>, E> {
    let (mut call, mut limit) = (pin!(call), Limit { end: Some(Box::pin(end)), may_go_on });
    let response = poll_fn(|context| limit.poll(context, |context| call.as_mut().poll(context))).await??;
    Ok(response.map(|body| Body::new(Limited { body, limit })))
}

struct Limit<F> {
    /// `None` once it has come.
    end: Option<Pin<Box<dyn Future<Output = Status> + Send>>>,
    may_go_on: F,
}

impl<F: Fn() -> bool> Limit<F> {
    fn poll<T>(
        &mut self,
        context: &mut Context<'_>,
        work: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Result<T, Status>> {
        match self.end.as_mut().map(|end| end.as_mut().poll(context)) {
            None => Poll::Ready(Err(Status::unavailable("the call was broken off"))),
            Some(Poll::Ready(status)) => {
                self.end = None;
                Poll::Ready(Err(status))
            }
            Some(Poll::Pending) if (self.may_go_on)() => match work(context) {
                // It may be no more than the sign that its controller has gone.
                Poll::Ready(_) if !(self.may_go_on)() => Poll::Pending,
                outcome => outcome.map(Ok),
            },
            Some(Poll::Pending) => Poll::Pending,
        }
    }
}

struct Limited<F> {
    body: Body,
    limit: Limit<F>,
}

impl<F: Fn() -> bool + Unpin> hyper::body::Body for Limited<F> {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Self { body, limit } = self.get_mut();
        let frame = limit.poll(context, |context| Pin::new(body).poll_frame(context));
        frame.map(|frame| frame.unwrap_or_else(|status| Some(Err(status))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

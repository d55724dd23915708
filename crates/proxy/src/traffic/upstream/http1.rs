//! HTTP/1.1 to an app. The task of the request itself reads the response.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::Frame;
use hyper::{StatusCode, http};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::decoder::{Decoded, Decoder};
use super::link::Link;
use super::{Fault, Sent, request, response};
use crate::tls::Stream;
use crate::traffic::body::BodyError;
use crate::traffic::upload::{Progress, Upload};

/// How long an app that has answered may read nothing of the rest of the request's body.
const UNREAD_BODY_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Http1 {
    link: Rc<Link>,
    unread: Bytes,
    pub body: Decoder,
    is_reusable: bool,
    /// A task, so that a body goes on while the client reads nothing of the response.
    uploading: Option<(AbortOnDropHandle<()>, Progress)>,
}

impl Http1 {
    pub fn new(stream: Stream, cut: &CancellationToken) -> Self {
        Self {
            link: Link::new(stream, cut),
            unread: Bytes::new(),
            body: Decoder::EMPTY,
            is_reusable: true,
            uploading: None,
        }
    }

    pub fn is_ready(&self) -> bool {
        self.is_reusable && self.link.is_silent()
    }

    pub async fn send(&mut self, head: &http::request::Parts, body: Upload) -> Sent {
        self.is_reusable = false;
        self.link.begin_request();
        if let Some(progress) = body.progress() {
            let task = tokio::task::spawn_local(request::send(self.link.clone(), head, body));
            self.uploading = Some((AbortOnDropHandle::new(task), progress));
        } else {
            let written = self.link.write(&request::head(head, None)).await;
            written.map_err(|error| Fault::Lost(error.into()))?;
        }
        let mut fault: fn(BodyError) -> Fault = Fault::Lost;
        loop {
            match poll_fn(|cx| self.link.poll_more(cx, &mut self.unread)).await {
                // An app that has begun to answer was not closing an idle connection.
                Ok(true) => fault = Fault::Garbled,
                Ok(false) => return Err(fault("it closed the connection".into())),
                Err(error) => return Err(fault(error.into())),
            }
            if let Some(it) =
                response::take(&mut self.unread, &head.method).map_err(Fault::Garbled)?
            {
                (self.body, self.is_reusable) = (it.body, it.keeps_alive);
                // The other protocol begins where the request's body ends.
                let switches = it.head.status == StatusCode::SWITCHING_PROTOCOLS;
                if let Some((uploading, _)) = self.uploading.take_if(|_| switches) {
                    let _ = uploading.await;
                }
                return Ok(it.head);
            }
        }
    }

    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        loop {
            match self.body.decode(&mut self.unread)? {
                Decoded::Frame(frame) => return Poll::Ready(Some(Ok(frame))),
                Decoded::End => return Poll::Ready(None),
                Decoded::NeedsMore => {}
            }
            if !ready!(self.link.poll_more(cx, &mut self.unread))? {
                self.body.meet_close()?;
            }
        }
    }

    /// An app may answer first, and read the rest of the body afterwards.
    pub fn finish(&mut self) {
        let unsent = self.uploading.take().filter(|(task, _)| !task.is_finished());
        // What follows a response would pass for the next one.
        self.is_reusable &= std::mem::take(&mut self.unread).is_empty() && unsent.is_none();
        if let Some((task, progress)) = unsent {
            // Otherwise an app that neither reads nor closes would hold the body's buffer for ever.
            tokio::task::spawn_local(async move {
                tokio::select! {
                    _ = task => {}
                    _ = progress.stalled(Duration::MAX, UNREAD_BODY_TIMEOUT) => {}
                }
            });
        }
    }

    pub fn into_upgraded(self) -> Option<(Bytes, Stream)> {
        Some((self.unread, Rc::into_inner(self.link)?.into_stream()))
    }
}

//! Sends requests to an app over HTTP/1.1. The request's own task reads the response.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::{StatusCode, http};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::decoder::{Decoded, Decoder};
use super::socket::UpstreamSocket;
use super::{SendError, SendResult, encoder, response_head};
use crate::message::{BodyError, NextFrame, RequestBody, UploadProgress};
use crate::tls::Stream;

/// How long an app that has responded may stall in reading the rest of the request's body.
const UNREAD_BODY_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Http1 {
    socket: Rc<UpstreamSocket>,
    unread: Bytes,
    pub body: Decoder,
    is_reusable: bool,
    /// A task, so that a body goes on while the client reads nothing of the response.
    uploading: Option<(AbortOnDropHandle<()>, UploadProgress)>,
}

impl Http1 {
    pub fn new(stream: Stream, abort_token: &CancellationToken) -> Self {
        Self {
            socket: UpstreamSocket::new(stream, abort_token),
            unread: Bytes::new(),
            body: Decoder::EMPTY,
            is_reusable: true,
            uploading: None,
        }
    }

    pub fn is_ready(&self) -> bool {
        self.is_reusable && self.socket.is_idle()
    }

    pub async fn send(&mut self, head: &http::request::Parts, body: RequestBody) -> SendResult {
        self.is_reusable = false;
        self.socket.begin_request();
        if let Some(progress) = body.progress() {
            let task = tokio::task::spawn_local(encoder::send(self.socket.clone(), head, body));
            self.uploading = Some((AbortOnDropHandle::new(task), progress));
        } else {
            let written = self.socket.write(&encoder::head(head, None)).await;
            written.map_err(|error| SendError::Lost(error.into()))?;
        }
        let mut classify: fn(BodyError) -> SendError = SendError::Lost;
        loop {
            match poll_fn(|cx| self.socket.poll_more(cx, &mut self.unread)).await {
                // An app that has begun to answer was not closing an idle connection.
                Ok(true) => classify = SendError::Invalid,
                Ok(false) => return Err(classify("it closed the connection".into())),
                Err(error) => return Err(classify(error.into())),
            }
            if let Some(response) =
                response_head::take(&mut self.unread, &head.method).map_err(SendError::Invalid)?
            {
                (self.body, self.is_reusable) = (response.body, response.keeps_alive);
                // The other protocol begins where the request's body ends.
                let switches = response.head.status == StatusCode::SWITCHING_PROTOCOLS;
                if let Some((uploading, _)) = self.uploading.take_if(|_| switches) {
                    let _ = uploading.await;
                }
                return Ok(response.head);
            }
        }
    }

    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<NextFrame> {
        loop {
            match self.body.decode(&mut self.unread)? {
                Decoded::Frame(frame) => return Poll::Ready(Some(Ok(frame))),
                Decoded::End => return Poll::Ready(None),
                Decoded::NeedsMore => {}
            }
            if !ready!(self.socket.poll_more(cx, &mut self.unread))? {
                self.body.handle_eof()?;
            }
        }
    }

    /// An app may answer first, and read the rest of the body afterwards.
    pub fn finish(&mut self) {
        let unsent = self.uploading.take().filter(|(task, _)| !task.is_finished());
        // Extra bytes after a response would be mistaken for the next response.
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
        Some((self.unread, Rc::into_inner(self.socket)?.into_stream()))
    }
}

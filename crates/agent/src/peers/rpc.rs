//! What the agents of two hosts say to each other: one errand on one line, then its answer.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use cutover_protocol::lines;
use cutover_protocol::peers::{Peer, TunnelRequest};
use cutover_protocol::report::Image;
use cutover_spec::{Host, ServiceName};
use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsStream;

use super::{PeerCerts, Peers};
use crate::acme::OrderMessage;
use crate::agent::Agent;

const DIAL_TIMEOUT: Duration = Duration::from_secs(4);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PeerRequest {
    /// Answers with a handout of the running revision, if the service lists one of these names.
    Release { service: ServiceName, names: BTreeSet<Host> },
    /// Answers with raw bytes, and ends the session properly only if they are all there.
    Image { service: ServiceName, image: Image },
    Certificate {
        name: String,
        #[serde(rename = "talk")]
        message: OrderMessage,
    },
}

async fn in_time<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(limit, work).await.unwrap_or_else(|_| Err(ErrorKind::TimedOut.into()))
}

async fn dial(
    certs: &PeerCerts,
    address: SocketAddr,
    wish: &TunnelRequest,
) -> io::Result<TlsStream<TcpStream>> {
    let stream = TcpStream::connect(address).await?;
    cutover_net::tune(&stream)?;
    cutover_net::dial(&certs.outer, stream, wish).await
}

impl Peers {
    fn own_certs(&self) -> io::Result<Arc<PeerCerts>> {
        self.certs().map_err(io::Error::other)?.ok_or(ErrorKind::NotConnected.into())
    }

    /// Those that cannot be reached, and why.
    pub async fn knock(&self, peers: Vec<Peer>) -> Vec<(Host, String)> {
        let knock = |Peer { host, address }| async move {
            let reach = async { dial(&*self.own_certs()?, address, &TunnelRequest::Knock).await };
            Some((host, format!("{address}: {}", in_time(DIAL_TIMEOUT, reach).await.err()?)))
        };
        join_all(peers.into_iter().map(knock)).await.into_iter().flatten().collect()
    }

    /// The answer is the caller's to read.
    pub async fn send(
        &self,
        address: SocketAddr,
        request: &PeerRequest,
    ) -> io::Result<TlsStream<TlsStream<TcpStream>>> {
        let certs = self.own_certs()?;
        let open = async {
            let mut stream =
                certs.inner.connect(dial(&certs, address, &TunnelRequest::Agent).await?).await?;
            lines::send(&mut stream, request).await.map(|()| stream)
        };
        in_time(DIAL_TIMEOUT, open).await
    }

    pub async fn ask<T: DeserializeOwned>(
        &self,
        address: SocketAddr,
        request: &PeerRequest,
    ) -> io::Result<T> {
        let mut answer = lines::Reader::new(self.send(address, request).await?);
        in_time(ANSWER_TIMEOUT, answer.next()).await?.ok_or(ErrorKind::UnexpectedEof.into())
    }
}

pub async fn serve(listener: UnixListener, agent: Arc<Agent>) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(answer(stream, agent.clone()))),
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn answer(stream: UnixStream, agent: Arc<Agent>) -> io::Result<()> {
    let mut stream = in_time(DIAL_TIMEOUT, agent.peers.own_certs()?.inner.accept(stream)).await?;
    let request = in_time(ANSWER_TIMEOUT, lines::Reader::new(&mut stream).next()).await?;
    let services = &agent.services;
    match request.ok_or(ErrorKind::UnexpectedEof)? {
        PeerRequest::Release { service, names } => {
            lines::send(&mut stream, &services.get(&service).handout(&names)).await?;
        }
        PeerRequest::Image { service, image } => {
            let _visit = agent.leases.visit();
            services.get(&service).hand_out_image(&image, &mut stream).await?;
        }
        PeerRequest::Certificate { name, message } => {
            lines::send(&mut stream, &agent.certificates.hear(&name, message, services).await)
                .await?;
        }
    }
    stream.shutdown().await
}

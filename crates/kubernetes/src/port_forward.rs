//! Carries TCP connections to a pod, each through a port-forward of the API server.

use async_trait::async_trait;
use cutover_backend::{Error, PortForward};
use cutover_protocol::{Code, Failure};
use cutover_spec::ServiceName;
use tokio::net::TcpStream;

use crate::api::{Api, failed};
use crate::resources::Pod;

pub struct PodForward {
    pub api: Api,
    pub service: ServiceName,
    pub port: u16,
}

#[async_trait(?Send)]
impl PortForward for PodForward {
    fn service(&self) -> &ServiceName {
        &self.service
    }

    async fn carry(&self, client: &mut TcpStream) -> Result<(), Error> {
        let Self { api, service, port } = self;
        let replicas = Pod::replicas(api, service).await?;
        let pod = replicas.iter().rfind(|pod| pod.is_ready()).ok_or_else(|| {
            Failure::new(Code::NoReplica, format!("no replica of {service} is ready"))
                .hint("`cutover status` says why")
        })?;
        let what = format!("reach port {port} of {}", pod.name());
        let pods = kube::Api::<k8s_openapi::api::core::v1::Pod>::namespaced(
            api.client.clone(),
            &api.namespace,
        );
        let opened = pods.portforward(pod.name(), &[*port]).await;
        let mut forwarder = opened.map_err(|error| failed(&what, error))?;
        let (stream, refusal) = (forwarder.take_stream(*port), forwarder.take_error(*port));
        let (Some(mut stream), Some(refusal)) = (stream, refusal) else {
            return Err(Failure::new(Code::Internal, format!("could not {what}")).into());
        };
        let why = tokio::select! {
            biased;
            Some(why) = refusal => Some(why),
            _ = tokio::io::copy_bidirectional(client, &mut stream) => None,
        };
        let Some(why) = why else { return Ok(()) };
        forwarder.abort();
        Err(Failure::new(Code::PortUnreachable, format!("could not {what}: {why}")).into())
    }
}

//! Adapts a file's spec to one host, and lists how what runs there differs from it.

use crate::HostFailure;
use crate::agent_client::AgentClient;
use cutover_protocol::agent::Compare;
use cutover_spec::{ArtifactSource, Host, Listen, ReplicaSpec, RuntimeKind, Service};

/// Fills in what depends on the host.
pub fn template_on(host: &Host, template: &ReplicaSpec, service: &Service) -> ReplicaSpec {
    let mut template = template.clone();
    if let Some(proxy) = template.proxy.as_mut().filter(|proxy| !proxy.hosts.is_empty()) {
        proxy.listen.get_or_insert(Listen::default_on(host));
        if let Some(tls) = &mut proxy.tls {
            tls.port.get_or_insert(cutover_spec::Tls::default_port_on(host));
        }
    }
    if *host == Host::Local
        && template.runtime == RuntimeKind::Process
        && service.origin == ArtifactSource::Host
    {
        template.workdir = Some(service.folder.clone());
    }
    template
}

/// The keys in which what runs on a host differs from a file. Secrets that `template` lacks count as
/// unchanged.
pub async fn differences(
    client: &AgentClient,
    service: &Service,
    template: &ReplicaSpec,
) -> Result<Vec<String>, HostFailure> {
    let unfetched = service
        .secret_sources
        .keys()
        .filter(|name| !template.secrets.contains_key(*name))
        .cloned()
        .collect();
    client
        .ask(Compare {
            service: service.name.clone(),
            // `status` replaces no agent, so this may go to one of the last release.
            template: template_on(client.host(), template, service),
            unfetched,
        })
        .await
}

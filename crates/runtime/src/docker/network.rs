//! One bridge network for each group.

use std::net::Ipv4Addr;

use bollard::models::{Ipam, IpamConfig, NetworkCreateRequest};
use cutover_home::Home;
use cutover_spec::Group;
use cutover_wire::{Code, Failure};

use super::engine::{found, refused};
use super::{Docker, labels};

pub fn name(home: &Home, group: &Group) -> String {
    home.marked(&format!("cutover.{group}"))
}

impl Docker {
    pub(super) async fn ensure_network(&self, group: &Group) -> Result<(), Failure> {
        let name = name(&self.home, group);
        let _turn = self.network_turn.lock().await;
        let existing = found(self.api.inspect_network(&name, None).await);
        match existing.map_err(refused(format!("look for the network {name}")))? {
            Some(network)
                if labels::are_ours(&self.home, &network.labels.clone().unwrap_or_default()) =>
            {
                return Ok(());
            }
            Some(_) => {
                return Err(Failure::new(
                    Code::NameTaken,
                    format!("the network {name} is not cutover's"),
                )
                .hint("remove that network, or use another group"));
            }
            None => {}
        }
        let create = |subnet: Option<String>| {
            let mut labels = labels::of_kind(&self.home, "network");
            labels.insert(labels::GROUP.to_owned(), group.to_string());
            let config = subnet
                .map(|subnet| vec![IpamConfig { subnet: Some(subnet), ..Default::default() }]);
            self.api.create_network(NetworkCreateRequest {
                name: name.clone(),
                driver: Some("bridge".to_owned()),
                labels: Some(labels),
                ipam: Some(Ipam { config, ..Ipam::default() }),
                ..NetworkCreateRequest::default()
            })
        };
        let mut created = create(None).await;
        // The engine's own pools end at about 30 networks.
        if created.as_ref().is_err_and(|error| error.to_string().contains("address pool")) {
            let routes = std::fs::read_to_string("/proc/net/route").unwrap_or_default();
            if let Some(subnet) = spare_subnet(&routes) {
                created = create(Some(format!("{subnet}/{SPARE_PREFIX}"))).await;
            }
        }
        created.map(drop).map_err(refused(format!("create the network {name}")))
    }
}

const SPARE_PREFIX: u32 = 22;

/// A part of 10.208.0.0/14 that no route of the host, the engine's bridges included, leads to.
fn spare_subnet(route_table: &str) -> Option<Ipv4Addr> {
    let number = |hex: &str| u32::from_str_radix(hex, 16).ok().map(u32::from_be);
    let routes: Vec<(u32, u32)> = (route_table.lines())
        .filter_map(|line| {
            let fields: Vec<_> = line.split_whitespace().collect();
            Some((number(fields.get(1)?)?, number(fields.get(7)?)?))
        })
        .filter(|(_, mask)| *mask != 0)
        .collect();
    let own_mask = u32::MAX << (32 - SPARE_PREFIX);
    (0..256)
        .map(|step| Ipv4Addr::new(10, 208, 0, 0).to_bits() + (step << (32 - SPARE_PREFIX)))
        .find(|subnet| {
            routes.iter().all(|(destination, mask)| (subnet ^ destination) & mask & own_mask != 0)
        })
        .map(Ipv4Addr::from_bits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_endian = "little")]
    fn a_spare_subnet_avoids_the_hosts_routes() {
        let table = "Iface Destination Gateway Flags RefCnt Use Metric Mask\n\
                     eth0 00000000 0100000A 0003 0 0 0 00000000\n\
                     br-1 0000D00A 00000000 0001 0 0 0 00FCFFFF\n\
                     vpn0 0005D00A 00000000 0001 0 0 0 00FFFFFF\n";
        assert_eq!(spare_subnet(table), Some(Ipv4Addr::new(10, 208, 8, 0)));
        assert_eq!(spare_subnet("eth0 0000000A 0 0001 0 0 0 000000FF"), None);
    }
}

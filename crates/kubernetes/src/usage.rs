//! The CPU and memory of pods: from the metrics API, or where there is none, from the kubelets.

use std::collections::{BTreeMap, BTreeSet};

use cutover_protocol::charts::Load;
use futures_util::future::join_all;
use serde_json::Value;

use crate::api::Api;
use crate::pods::{items, text};

/// By the pod's name. It is empty where the user may read neither.
pub async fn of_pods(api: &Api, nodes: BTreeSet<&str>) -> BTreeMap<String, Load> {
    let metrics = format!("/apis/metrics.k8s.io/v1beta1/namespaces/{}/pods", api.namespace);
    if let Some(list) = api.peek(metrics).await {
        return items(&list["items"]).filter_map(from_metrics).collect();
    }
    let summary = |node| {
        api.peek(format!("/api/v1/nodes/{node}/proxy/stats/summary?only_cpu_and_memory=true"))
    };
    let summaries = join_all(nodes.into_iter().map(summary)).await;
    let pods = summaries.iter().flatten().flat_map(|summary| items(&summary["pods"]));
    pods.filter(|pod| pod["podRef"]["namespace"] == *api.namespace)
        .filter_map(from_kubelet)
        .collect()
}

fn load(cores: f64, bytes: f64) -> Load {
    Load { cpu_percent: (cores * 100.0) as f32, memory_kib: (bytes / 1024.0) as u32 }
}

fn from_metrics(pod: &Value) -> Option<(String, Load)> {
    let sum = |key: &str| -> Option<f64> {
        items(&pod["containers"]).map(|it| quantity(text(&it["usage"][key]))).sum()
    };
    Some((text(&pod["metadata"]["name"]).to_owned(), load(sum("cpu")?, sum("memory")?)))
}

fn from_kubelet(pod: &Value) -> Option<(String, Load)> {
    let (nano_cores, bytes) = (&pod["cpu"]["usageNanoCores"], &pod["memory"]["workingSetBytes"]);
    Some((
        text(&pod["podRef"]["name"]).to_owned(),
        load(nano_cores.as_f64()? / 1e9, bytes.as_f64()?),
    ))
}

fn quantity(text: &str) -> Option<f64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let factor = match &text[number.len()..] {
        "n" => 1e-9,
        "u" => 1e-6,
        "m" => 1e-3,
        "" => 1.0,
        "k" => 1e3,
        "M" => 1e6,
        "G" => 1e9,
        "Ki" => 1024.0,
        "Mi" => 1024f64.powi(2),
        "Gi" => 1024f64.powi(3),
        _ => return None,
    };
    Some(number.parse::<f64>().ok()? * factor)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pods_metrics_are_the_sum_of_its_containers() {
        let pod = json!({"metadata": {"name": "web-1"}, "containers": [
            {"name": "app", "usage": {"cpu": "250000000n", "memory": "2048Ki"}},
            {"name": "side", "usage": {"cpu": "250m", "memory": "1Mi"}},
        ]});
        let load = Load { cpu_percent: 50.0, memory_kib: 3072 };
        assert_eq!(from_metrics(&pod), Some(("web-1".to_owned(), load)));
    }
}

//! Defines one line of an access log, which the proxy writes and the agent reads.

use std::net::IpAddr;

use cutover_spec::{ReplicaName, Revision, ServiceName};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// One request. The query, cookies and referrer are left out, because they may hold tokens.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AccessRecord {
    /// When the response ended.
    pub time: Timestamp,
    pub id: String,
    pub service: ServiceName,
    pub client: IpAddr,
    pub protocol: String,
    pub method: String,
    pub authority: String,
    pub path: String,
    /// 499 if the client left before the response.
    pub status: u16,
    /// The size of the response's body.
    pub bytes: u64,
    pub duration_ms: f64,
    /// None where the proxy answered.
    pub replica: Option<ReplicaName>,
    pub revision: Option<Revision>,
    pub user_agent: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_line_opens() {
        let line = include_str!("../samples/access.log");
        let read: AccessRecord = serde_json::from_str(line).unwrap();
        cutover_testkit::stored::assert_whole(&serde_json::from_str(line).unwrap(), &read);
    }
}

//! Reads the events that a cluster records about its objects.

use cutover_protocol::{Code, Failure};
use jiff::Timestamp;
use serde::Deserialize;

use crate::api::{Api, Kind, api_types};

api_types! {
    pub struct Event {
        pub r#type: String,
        pub reason: String,
        pub message: String,
        pub involved_object: InvolvedObject,
        series: Option<Series>,
        last_timestamp: Option<Timestamp>,
        event_time: Option<Timestamp>,
    }

    pub struct InvolvedObject {
        pub kind: String,
        pub name: String,
    }

    struct Series {
        last_observed_time: Option<Timestamp>,
    }
}

impl Event {
    /// The events with these fields, the oldest first.
    pub async fn list(api: &Api, fields: &str) -> Result<Vec<Self>, Failure> {
        let items = api.list_json(Kind::Event, "fieldSelector", fields).await?;
        let events: Result<Vec<_>, _> = items.iter().map(Self::deserialize).collect();
        let mut events = events.map_err(|error| {
            Failure::new(Code::ClusterRefused, format!("could not read an Event: {error}"))
        })?;
        events.sort_by_key(Self::time);
        Ok(events)
    }

    pub async fn of_object(api: &Api, uid: &str) -> Result<Vec<Self>, Failure> {
        Self::list(api, &format!("involvedObject.uid={uid}")).await
    }

    pub fn time(&self) -> Timestamp {
        let repeated = self.series.as_ref().and_then(|series| series.last_observed_time);
        repeated.or(self.last_timestamp).or(self.event_time).unwrap_or_default()
    }
}

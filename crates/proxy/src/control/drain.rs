//! Waits for the requests of a replica that has left its route.

use std::pin::pin;
use std::time::Duration;

use cutover_spec::ReplicaName;
use tokio::sync::Mutex;

use super::state::State;

pub async fn drain(state: &Mutex<State>, replica: &ReplicaName, timeout: Duration) {
    let mut deadline = pin!(tokio::time::sleep(timeout));
    loop {
        let (target, mut changes) = {
            let routes = &state.lock().await.routes;
            let Some(target) = routes.draining(replica) else { return };
            (target, routes.routing().changes())
        };
        tokio::select! {
            () = target.drained() => {}
            _ = changes.changed() => {}
            () = &mut deadline => return state.lock().await.routes.cut(replica),
        }
    }
}

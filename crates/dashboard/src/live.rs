//! Wraps a value so that its readers can wait for its next change.

use tokio::sync::watch;

pub struct Live<T>(watch::Sender<T>);

impl<T> Live<T> {
    pub fn new(value: T) -> Self {
        Self(watch::Sender::new(value))
    }

    pub fn read(&self) -> watch::Ref<'_, T> {
        self.0.borrow()
    }

    pub fn update(&self, change: impl FnOnce(&mut T)) {
        self.0.send_modify(change);
    }

    pub async fn changed(&self) {
        self.0.subscribe().changed().await.ok();
    }
}

//! What real operators need beyond reading, owning and a status.

mod by_label;
mod clock;
mod immutable;
mod joined_watches;
mod long_work;
mod meetings;
mod pause;
mod rights;
mod subresources;

use crate::controller::puppet::{Turn, *};
use evenkeel::{Access, Cleanup, Event, is_terminating, k8s_openapi::api::apps::v1::StatefulSet};

fn typed<T: serde::de::DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).unwrap()
}

async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    eventually(what, async || condition().await.then_some(())).await;
}

impl Rig {
    fn stateful_set(&self, name: &str, storage: &str) -> StatefulSet {
        let labels = json!({"app": name});
        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": storage}}});
        typed(json!({"metadata": self.meta(name), "spec": {
            "serviceName": name,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "db", "image": "db"}]}},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
        }}))
    }

    async fn until_gone<K: evenkeel::Object>(&self, key: Key) {
        until(&format!("{key} to go"), async || self.other.get::<K>(&key).await.unwrap().is_none()).await;
    }

    /// An operator of one controller, which is named as the namespace and has only the rights that it declares.
    async fn start_with_own_rights(&self, controller: impl Fn() -> (Controller<Widget>, Puppet)) -> Puppet {
        let operator = |controller| Operator::new(&self.namespace).controller(controller);
        let account = self.cluster.install_from(operator(controller().0)).await.unwrap();
        let (controller, puppet) = controller();
        let handle = operator(controller).start(account.options().namespaces([&self.namespace])).await.unwrap();
        handle.ready().await.unwrap();
        puppet.within(&handle)
    }
}

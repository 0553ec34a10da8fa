//! What a run has left in the cluster, and how two runs differ.

use super::Scene;
use crate::error::{Context, Error, Result};
use crate::wait::{PATIENCE, Pace};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

const BOOKKEEPING: [&str; 5] = ["name", "uid", "resourceVersion", "generation", "managedFields"];
/// Stands for the objects of a kind whose names are not those of a clean run.
const UNNAMED: &str = "(other names)";
const MOST_LINES: usize = 20;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Resource {
    pub plural: String,
    /// Such as `/apis/apps/v1`.
    root: String,
    namespaced: bool,
}

impl Resource {
    /// The resource that a request is about, unless it is one that is not compared.
    pub fn of(path: &str) -> Option<Self> {
        let segments: Vec<&str> = path.split('/').collect();
        let (root, rest) = segments.split_at_checked(if segments.get(1) == Some(&"api") { 3 } else { 4 })?;
        let (plural, namespaced) = match rest {
            ["namespaces", _, plural, ..] if !matches!(*plural, "status" | "finalize") => (*plural, true),
            _ => (*rest.first()?, false),
        };
        let compared = !matches!(plural, "events" | "leases") && !plural.ends_with("reviews");
        compared.then(|| Self { plural: plural.into(), root: root.join("/"), namespaced })
    }

    /// Such as `apps/v1/deployments`.
    pub fn name(&self) -> String {
        format!("{}/{}", self.root.trim_start_matches("/apis/").trim_start_matches("/api/"), self.plural)
    }

    fn url(&self, namespace: &str) -> String {
        let Self { root, plural, .. } = self;
        if self.namespaced { format!("{root}/namespaces/{namespace}/{plural}") } else { format!("{root}/{plural}") }
    }
}

pub(super) struct State {
    namespace: String,
    objects: Vec<(Resource, String, Value)>,
}

/// For each object and each path in it, the values. There are several where objects share [`UNNAMED`].
type Facts = BTreeMap<(String, String), Vec<String>>;

/// After a restart, the server answers 429 or 5xx until its own cache of a kind has filled.
async fn once_served<T, F: Future<Output = kube::Result<T>>>(mut request: impl FnMut() -> F) -> kube::Result<T> {
    let mut pace = Pace::new(PATIENCE);
    loop {
        match request().await {
            Err(kube::Error::Api(status)) if matches!(status.code, 429 | 500..) && pace.pause().await => {}
            result => return result,
        }
    }
}

impl State {
    pub async fn read(scene: &Scene, resources: &BTreeSet<Resource>) -> Result<Self> {
        let (namespace, mut objects) = (scene.namespace(), Vec::new());
        for resource in resources {
            let action = format!("list {}", resource.plural);
            let request = http::Request::get(resource.url(namespace)).body(Vec::new()).or_cannot(&action)?;
            let client = scene.user().kube();
            let list = match once_served(|| client.request::<Value>(request.clone())).await {
                Err(kube::Error::Api(status)) if status.code == 404 => continue,
                list => list.or_cannot(&action)?,
            };
            for object in list["items"].as_array().into_iter().flatten() {
                let (name, home) =
                    (object["metadata"]["name"].as_str().unwrap_or_default(), &object["metadata"]["namespace"]);
                if home == namespace || (home.is_null() && name.contains(namespace)) {
                    objects.push((resource.clone(), name.to_owned(), object.clone()));
                }
            }
        }
        Ok(Self { namespace: namespace.into(), objects })
    }

    pub async fn delete_cluster_scoped(self, scene: &Scene) -> Result<()> {
        for (resource, name, _) in self.objects.iter().filter(|(.., object)| object["metadata"]["namespace"].is_null())
        {
            let name = percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC);
            let request = http::Request::delete(format!("{}/{name}", resource.url(""))).body(Vec::new());
            // One that stays is in nobody's way: the next run's state leaves it out.
            let _ = scene.user().kube().request_text(request.or_cannot("clean up")?).await;
        }
        Ok(())
    }

    fn identity(&self, resource: &Resource, name: &str) -> String {
        format!("{} {}", resource.plural, name.replace(&self.namespace, "<namespace>"))
    }

    fn names(&self) -> BTreeSet<String> {
        self.objects.iter().map(|(resource, name, _)| self.identity(resource, name)).collect()
    }

    fn facts(&self, stable: &BTreeSet<String>) -> Facts {
        let mut facts = Facts::new();
        for (resource, name, object) in &self.objects {
            let identity = Some(self.identity(resource, name)).filter(|identity| stable.contains(identity));
            let identity = identity.unwrap_or_else(|| self.identity(resource, UNNAMED));
            let mut pending = vec![(String::new(), object)];
            facts.entry((identity.clone(), String::new())).or_default().push("exists".into());
            while let Some((path, value)) = pending.pop() {
                match value {
                    Value::Object(members) => {
                        let kept = members
                            .iter()
                            .filter(|(name, _)| path != ".metadata" || !BOOKKEEPING.contains(&name.as_str()));
                        pending.extend(kept.map(|(name, value)| (format!("{path}.{name}"), value)));
                    }
                    Value::Array(items) => {
                        pending.extend(items.iter().zip(0..).map(|(item, at)| (format!("{path}[{at}]"), item)))
                    }
                    scalar => {
                        let path = path.replace(&self.namespace, "<namespace>");
                        facts.entry((identity.clone(), path)).or_default().push(self.text(scalar));
                    }
                }
            }
        }
        facts.values_mut().for_each(|values| values.sort());
        facts
    }

    /// Two clean runs may fall in the same second, so a time cannot be told by their difference.
    fn text(&self, scalar: &Value) -> String {
        let is_time = scalar.as_str().is_some_and(|text| text.parse::<k8s_openapi::jiff::Timestamp>().is_ok());
        if is_time { "<time>".into() } else { scalar.to_string().replace(&self.namespace, "<namespace>") }
    }
}

/// What two clean runs agree on.
pub(super) struct Norm {
    pub resources: BTreeSet<Resource>,
    names: BTreeSet<String>,
    clean: [Facts; 2],
}

impl Norm {
    pub fn new(first: State, second: State, resources: BTreeSet<Resource>) -> Result<Self> {
        let names: BTreeSet<String> = first.names().intersection(&second.names()).cloned().collect();
        if names.is_empty() {
            return Err(Error::new("two clean runs have no object in common; make some in `scene.namespace()`"));
        }
        Ok(Self { resources, clean: [first.facts(&names), second.facts(&names)], names })
    }

    /// One line for each fact that differs. Empty if none does.
    pub fn difference(&self, state: State) -> String {
        let ([first, second], found) = (&self.clean, state.facts(&self.names));
        let keys: BTreeSet<_> = first.keys().chain(found.keys()).collect();
        let differs =
            |key: &&(String, String)| first.get(*key) == second.get(*key) && first.get(*key) != found.get(*key);
        let (mut lines, mut miscounted) = (Vec::new(), None);
        for key @ (object, path) in keys.into_iter().filter(differs) {
            let [clean, now] = [first, &found].map(|facts| facts.get(key).map_or(&[][..], Vec::as_slice));
            let show = |values: &[String]| if values.is_empty() { "nothing".into() } else { values.join(", ") };
            match path.as_str() {
                // Its fields would say no more.
                "" => {
                    lines.push(format!("\n  {object}: {} in a clean run, and now {}", clean.len(), now.len()));
                    miscounted = Some(object);
                }
                _ if miscounted == Some(object) => {}
                _ if object.starts_with("secrets ") => lines.push(format!("\n  {object} {path}: it differs")),
                _ => lines.push(format!("\n  {object} {path}: {} in a clean run, and now {}", show(clean), show(now))),
            }
        }
        let more = lines.len().checked_sub(MOST_LINES + 1).map(|more| format!("\n  and {} more", more + 1));
        lines.into_iter().take(MOST_LINES).chain(more).collect()
    }
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn a_server_that_is_still_starting_is_asked_again_and_a_refusal_is_final() {
        let mut codes = [429, 503, 404, 200].into_iter();
        let refuse = || {
            std::future::ready(Err::<(), _>(kube::Error::Api(
                kube::core::Status::default().with_code(codes.next().unwrap()).into(),
            )))
        };
        assert!(matches!(super::once_served(refuse).await, Err(kube::Error::Api(status)) if status.code == 404));
    }
}

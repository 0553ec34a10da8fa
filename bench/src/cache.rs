//! The commands that a caching contestant answers.
//!
//! | Command | Does | Answers |
//! |---|---|---|
//! | `keys FILE` | Reads lines of `namespace/name` | How many objects the cache holds |
//! | `read` | Gets each of those keys | The sum of their fingerprints |
//! | `list` | Lists every object | The sum of their fingerprints |
//! | `view` | Lists every Pod, and reads its Node | Their [`placements`] |
//! | `bytes` | | What the library says that its cache holds |
//! | `get KEY TIMES` | Gets one object again and again | Its fingerprint |
//! | `await KEY VERSION` | Waits until the cache shows that version | Its fingerprint |
//! | `use KEY` | Reads the whole of a Secret | The size of its data |

use crate::kinds::Widget;
use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, PodStatus, Secret, Service, ServiceAccount};
use kube::{Resource, core::PartialObjectMeta};
use std::{hint::black_box, sync::Arc, time::Duration};

/// An object with a value that is its alone, as deep in it as there is one.
pub trait Marked: Resource {
    /// That value.
    fn mark(&self) -> Option<&str> {
        self.meta().uid.as_deref()
    }

    /// Stands for this version of this object.
    fn fingerprint(&self) -> u64 {
        fingerprint(self.meta().resource_version.as_deref().unwrap_or_default(), self.mark().unwrap_or_default())
    }
}

/// FNV-1a of the version and the end of the mark. It is short, so that it adds little to the cost of a read.
pub fn fingerprint(version: &str, mark: &str) -> u64 {
    let bytes = version.bytes().chain(mark.bytes().skip(mark.len().saturating_sub(12)));
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// The sum of the objects' fingerprints.
pub fn digest<K: Marked>(objects: impl IntoIterator<Item = Arc<K>>) -> u64 {
    objects.into_iter().fold(0, |sum, object| sum.wrapping_add(object.fingerprint()))
}

/// Stands for the names of objects, each with the place where it is.
pub fn placements<'a>(objects: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> u64 {
    objects.into_iter().fold(0, |sum, (name, place)| sum.wrapping_add(fingerprint(place.unwrap_or_default(), name)))
}

fn first_container(status: Option<&PodStatus>) -> Option<&str> {
    status?.container_statuses.as_ref()?.first()?.container_id.as_deref()
}

impl Marked for Pod {
    fn mark(&self) -> Option<&str> {
        // A pending Pod has no container.
        first_container(self.status.as_ref()).or(self.metadata.uid.as_deref())
    }
}

impl Marked for Widget {
    fn mark(&self) -> Option<&str> {
        first_container(self.status.as_ref())
    }
}

impl Marked for Secret {}
impl Marked for ConfigMap {}
impl Marked for Service {}
impl Marked for ServiceAccount {}
impl<K: Resource> Marked for PartialObjectMeta<K> {}

/// The size of a Secret's values.
pub fn size(secret: &Secret) -> usize {
    secret.data.iter().flatten().map(|(_, value)| value.0.len()).sum()
}

/// A synced cache of one kind.
pub trait Cache {
    /// The library's own key.
    type Key;
    /// What it reads.
    type Object: Marked;

    /// Makes a key.
    fn key(namespace: &str, name: &str) -> Self::Key;
    /// How many objects it holds.
    fn count(&self) -> usize;
    /// Reads one object.
    fn get(&self, key: &Self::Key) -> impl Future<Output = Result<Option<Arc<Self::Object>>>>;
    /// Reads every object, and returns their [`digest`].
    fn list(&self) -> impl Future<Output = Result<u64>>;
    /// Reads the Node of every Pod, and returns their [`placements`].
    fn view(&self) -> Result<u64> {
        bail!("this program has no views")
    }
    /// Its size, by its own account.
    fn bytes(&self) -> Result<usize> {
        bail!("this cache does not know its size")
    }
    /// The [`size`] of a Secret, from the cache if its body is there.
    fn secret_size(&self, key: &Self::Key) -> impl Future<Output = Result<usize>>;
}

/// Answers commands until there are no more.
pub async fn serve<C: Cache>(cache: C) -> Result<()> {
    let key = |text: &str| text.split_once('/').map(|(namespace, name)| C::key(namespace, name)).context("a bad key");
    let present = async |key: &C::Key| cache.get(key).await?.context("an object is missing from the cache");
    let (mut commands, mut keys) = (crate::ready(), Vec::new());
    while let Some(command) = commands.recv().await {
        let (verb, rest) = command.split_once(' ').unwrap_or((&command, ""));
        let answer = match (verb, rest.split_once(' ')) {
            ("keys", _) => {
                keys = std::fs::read_to_string(rest)?.lines().map(key).collect::<Result<_>>()?;
                cache.count() as u64
            }
            ("read", _) => {
                let mut sum = 0_u64;
                for key in &keys {
                    sum = sum.wrapping_add(present(key).await?.fingerprint());
                }
                sum
            }
            ("list", _) => cache.list().await?,
            ("view", _) => cache.view()?,
            ("bytes", _) => cache.bytes()? as u64,
            ("get", Some((name, times))) => {
                let key = key(name)?;
                for _ in 1..times.parse::<usize>()? {
                    black_box(cache.get(black_box(&key)).await?);
                }
                present(&key).await?.fingerprint()
            }
            ("await", Some((name, version))) => {
                let key = key(name)?;
                loop {
                    match cache.get(&key).await? {
                        Some(object) if object.meta().resource_version.as_deref() == Some(version) => {
                            break object.fingerprint();
                        }
                        _ => tokio::time::sleep(Duration::from_millis(20)).await,
                    }
                }
            }
            ("use", _) => cache.secret_size(&key(rest)?).await? as u64,
            _ => bail!("there is no command {command:?}"),
        };
        println!("{answer}");
    }
    Ok(())
}

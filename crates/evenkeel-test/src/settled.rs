//! The test that catches most reconcilers that would never rest.

use evenkeel::{Client, Controller, Key, Object};

/// Runs `controller` twice for one object, and panics unless both runs succeed and the second writes nothing.
///
/// A timestamp in a status, or a list built from a `HashMap`, fails here and not in production. The message names the
/// writes. `client` stands in for the operator, as in [`Controller::run_once`].
pub async fn assert_settles<K: Object, S: Send + Sync + 'static>(
    controller: &Controller<K, S>,
    client: &Client,
    key: impl Into<Key>,
) {
    let key = key.into();
    for ordinal in ["first", "second"] {
        let run = controller.run_once(client, &key).await;
        let run = run.unwrap_or_else(|error| panic!("the {ordinal} run of {key} could not be made: {error}"));
        if let Err(failure) = run.result() {
            panic!("the {ordinal} run of {key} failed: {failure}");
        }
        assert!(ordinal == "first" || run.writes() == 0, "the second run of {key} wrote again: {run:?}");
    }
}

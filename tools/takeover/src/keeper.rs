//! An operator with a finalizer, which no example of the first release has. It must build on that release too.

use evenkeel::{k8s_openapi::api::core::v1::ConfigMap, prelude::*};

#[tokio::main]
async fn main() -> ExitCode {
    let kept = Controller::<ConfigMap>::new("kept", async |_, _| Ok(Action::done()))
        .cache(Watch::<ConfigMap>::new().labels("kept"))
        .finalizer("test.evenkeel.dev/kept", async |_, _| Ok(Cleanup::finished()));
    Operator::new("keeper").controller(kept).main().await
}

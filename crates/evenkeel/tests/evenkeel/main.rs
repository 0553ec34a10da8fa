//! evenkeel against a real kube-apiserver and etcd.

/// Makes two tests of each body, which takes its module's `Stage`: one on real servers, and one simulated.
macro_rules! on_both {
    ($($body:ident),* $(,)?) => {
        mod real {
            $(#[tokio::test]
            async fn $body() {
                super::$body(super::Stage::real().await).await;
            })*
        }

        mod simulated {
            $(#[test]
            fn $body() {
                evenkeel_test::simulate(async |_| super::$body(super::Stage::simulated().await).await);
            })*
        }
    };
}

mod at_run_time;
mod client;
mod controller;
mod http;
mod log;
mod monitoring;
mod operator;
mod promises;
mod sharding;
mod support;
mod upgrade;
mod verbs;
mod webhook;
mod wire;

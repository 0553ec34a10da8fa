use super::options;
use crate::support::Rig;
use evenkeel::{Operator, Versions, Watch, kube::ResourceExt};
use evenkeel_test::eventually;

mod v1 {
    #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
    #[kube(group = "test.evenkeel.dev", version = "v1", kind = "Timer", namespaced)]
    pub struct TimerSpec {
        pub minutes: i64,
    }
}

mod v2 {
    #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
    #[kube(group = "test.evenkeel.dev", version = "v2", kind = "Timer", namespaced)]
    pub struct TimerSpec {
        pub seconds: i64,
    }
}

fn versions() -> Versions<v2::Timer> {
    let to_hub = |timer: v1::Timer| {
        Ok(v2::Timer { metadata: timer.metadata, spec: v2::TimerSpec { seconds: timer.spec.minutes * 60 } })
    };
    // It forgets the metadata, which is kept all the same.
    let from_hub = |timer: v2::Timer| match timer.spec.seconds {
        13 => panic!("unlucky"),
        seconds if seconds % 60 != 0 => Err("not whole minutes".into()),
        seconds => Ok(v1::Timer::new("", v1::TimerSpec { minutes: seconds / 60 })),
    };
    Versions::new().version(to_hub, from_hub).stored::<v1::Timer>()
}

#[tokio::test]
async fn an_operator_caches_a_version_that_needs_its_own_conversion_also_after_it_has_moved() {
    let rig = Rig::shared().await;
    let start = async || {
        let operator = Operator::new(&rig.namespace).versions(versions()).cache(Watch::<v2::Timer>::new());
        let operator = operator.start(options(&rig).install_crds(true)).await.unwrap();
        operator.ready().await.unwrap();
        operator
    };
    let first = start().await;
    let timer = |name, seconds| {
        let mut timer = v2::Timer { metadata: rig.meta(name), spec: v2::TimerSpec { seconds } };
        timer.labels_mut().insert("kept".into(), "yes".into());
        timer
    };
    first.client().create(timer("tea", 180)).await.unwrap();
    let stored = rig.other.get::<v1::Timer>(rig.key("tea")).await.unwrap().unwrap();
    assert_eq!((stored.spec.minutes, &*stored.labels()["kept"]), (3, "yes"));

    let api = kube::Api::<v2::Timer>::namespaced(rig.other.kube(), &rig.namespace);
    for (seconds, fault) in [(61, "not whole minutes"), (13, "the conversion panicked: unlucky")] {
        let error = api.create(&Default::default(), &timer("odd", seconds)).await.unwrap_err().to_string();
        assert!(
            error
                .contains(&format!("{}/odd from test.evenkeel.dev/v2 to test.evenkeel.dev/v1: {fault}", rig.namespace)),
            "{error}"
        );
    }
    let counted = first.metrics().lines().any(|line| line.contains(r#"{code="500",webhook="#) && !line.ends_with(" 0"));
    assert!(counted, "{}", first.metrics());

    first.stop().await.unwrap();
    let second = start().await;
    let cached =
        eventually("the Timer", async || second.client().get::<v2::Timer>(rig.key("tea")).await.unwrap()).await;
    assert_eq!(cached.spec.seconds, 180);
}

#[tokio::test]
async fn versions_of_different_kinds_or_one_version_twice_are_reported_at_start() {
    let rig = Rig::shared().await;
    let twice = versions().version::<v2::Timer>(Ok, Ok);
    let foreign = versions().version::<crate::support::Widget>(|_| Err("".into()), |_| Err("".into()));
    let unknown_storage = Versions::<v2::Timer>::new().stored::<v1::Timer>();
    for versions in [twice, foreign, unknown_storage] {
        let error = Operator::new("wrong").versions(versions).start(options(&rig)).await.unwrap_err();
        assert!(error.to_string().starts_with("in `Versions::<Timer>`"), "{error}");
    }
}

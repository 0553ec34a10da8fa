//! Clusters that die, fall silent or are rebuilt.

use super::*;
use evenkeel::k8s_openapi::api::core::v1::Namespace;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
    time::Instant,
};

on_both!(a_cluster_that_is_down_fails_its_runs_and_wakes_them_when_it_is_up);

async fn a_cluster_that_is_down_fails_its_runs_and_wakes_them_when_it_is_up(stage: Stage) {
    let operator = stage.start_composer().await;
    let outage = stage.far.proxy.respond(Match::any(), Reply::status(503));
    stage.ask("a", &[map("d").at("far"), map("d")]).await;
    stage.says("a", "cannot reach the cluster").await;
    assert!(stage.has("d").await);
    assert_eq!(metric(&operator, "evenkeel_cluster_up"), 0.0);
    outage.lift();
    stage.says("a", "done").await;
    assert!(stage.far.has("d").await);
}

/// On virtual time, where a second is a second however busy the machine is.
#[test]
fn twenty_clusters_that_are_dead_or_silent_delay_a_healthy_one_by_under_a_second() {
    simulate(async |cluster| {
        let stage = Stage::simulated().await;
        let (mut others, _operator) = (Vec::new(), stage.start(operator_of(retrying_composer())).await);
        for n in 0..20 {
            others.push((format!("other-{n}"), Proxy::start(stage.far.cluster.config()).await.unwrap()));
            stage.put_kubeconfig(&others[n].0, &others[n].1.config()).await;
        }
        let ask_each = async |round: &str| {
            for (name, _) in &others {
                for widget in [format!("{name}-a"), format!("{name}-b")] {
                    stage.ask(&widget, &[map(&format!("{widget}-{round}")).at(name)]).await;
                }
            }
        };
        let time_to_serve = async |name: &str| {
            let asked = Instant::now();
            stage.want("healthy", &[map(name).at("far")]).await;
            asked.elapsed()
        };
        let usual = time_to_serve("first").await;
        ask_each("before").await;
        stage.says("other-19-b", "done").await;

        let fail = |(n, (_, proxy)): (usize, &(String, Proxy))| match n % 4 {
            0 => proxy.respond(Match::any(), Reply::status(502)),
            _ => proxy.mute(Match::any()),
        };
        let _outages: Vec<_> = others.iter().enumerate().map(fail).collect();
        for round in 0..30 {
            ask_each(&round.to_string()).await;
            let took = time_to_serve(&format!("during-{round}")).await;
            assert!(took < usual + Duration::from_secs(1), "{took:?} in round {round}");
            cluster.advance(Duration::from_secs(1)).await;
        }
        stage.says("other-1-a", "did not answer within 5s").await;
    });
}

/// The new cluster's versions are later than the old one's, so its watch resumes and shows nothing amiss.
#[tokio::test]
async fn a_cluster_that_is_rebuilt_at_the_same_address_gets_its_children_again() {
    let stage = Stage::real().await;
    let (old, new) = (stage.twin_in(start(Cluster::builder()).await).await, &stage.far);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let front_of = |rig: &Rig| rig.proxy.config().cluster_url.authority().unwrap().to_string();
    let (server, mut moved) = watch::channel(front_of(&old));
    tokio::spawn(async move {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Ok((mut client, _)) = listener.accept() => {
                    let server = moved.borrow().clone();
                    let mut upstream = TcpStream::connect(server).await.unwrap();
                    connections.spawn(async move { copy_bidirectional(&mut client, &mut upstream).await });
                }
                _ = moved.changed() => connections.shutdown().await,
            }
        }
    });
    let log_in_to = async |rig: &Rig| {
        let mut config = rig.proxy.config();
        (config.cluster_url, config.root_cert) = (format!("http://{address}").parse().unwrap(), None);
        stage.put_kubeconfig("moving", &config).await;
    };
    log_in_to(&old).await;
    let _operator = stage.start(operator_of(retrying_composer())).await;
    stage.want("a", &[map("d").at("moving")]).await;

    for beat in 0..300 {
        new.other.patch::<Namespace>(&new.namespace, set_label("beat", &beat.to_string())).await.unwrap();
    }
    server.send(front_of(new)).unwrap();
    log_in_to(new).await;
    new.until_it_has("d", true).await;
}

#[test]
fn a_secret_that_names_a_new_server_is_a_new_cluster() {
    simulate(async |cluster| {
        let stage = Stage::simulated().await;
        let (_operator, new) = (stage.start_composer().await, stage.twin_in(start(Cluster::builder()).await).await);
        let _anonymous = [&stage.far, &new].map(|rig| rig.proxy.respond(Match::get("namespaces"), Reply::status(403)));
        stage.want("a", &[map("d").at("far")]).await;
        stage.put_kubeconfig("far", &new.proxy.config()).await;
        new.until_it_has("d", true).await;
        assert_eq!(stage.far.proxy.open(Match::watch(MAPS)), 0);
        let requests = stage.far.proxy.count(Match::any());
        cluster.advance(10 * MINUTE).await;
        assert_eq!((stage.far.proxy.count(Match::any()), stage.far.proxy.open(Match::watch(MAPS))), (requests, 0));
    });
}

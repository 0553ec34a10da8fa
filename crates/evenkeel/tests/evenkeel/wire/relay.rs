//! A TCP relay, which sees connections and nothing of what they carry.

use evenkeel::kube::Config;
use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
};

pub struct Relay {
    pub config: Config,
    accepted: Arc<AtomicUsize>,
    silences: watch::Sender<()>,
    stalls_new_ones: watch::Sender<bool>,
}

impl Relay {
    pub async fn before(mut config: Config) -> Self {
        let (listener, target) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), config.cluster_url.port_u16().unwrap());
        config.cluster_url = format!("https://{}", listener.local_addr().unwrap()).parse().unwrap();
        let (accepted, silences, stalls_new_ones) = Default::default();
        let relay = Self { config, accepted, silences, stalls_new_ones };
        let (accepted, silences, stalls) =
            (relay.accepted.clone(), relay.silences.clone(), relay.stalls_new_ones.clone());
        tokio::spawn(async move {
            while let Ok((mut caller, _)) = listener.accept().await {
                accepted.fetch_add(1, SeqCst);
                let (mut silence, mut stalls) = (silences.subscribe(), stalls.subscribe());
                tokio::spawn(async move {
                    drop(stalls.wait_for(|stalls| !stalls).await);
                    let Ok(mut server) = TcpStream::connect(("127.0.0.1", target)).await else { return };
                    tokio::select! {
                        biased;
                        _ = silence.changed() => std::future::pending().await,
                        _ = copy_bidirectional(&mut caller, &mut server) => {}
                    }
                });
            }
        });
        relay
    }

    pub fn accepted(&self) -> usize {
        self.accepted.load(SeqCst)
    }

    /// The present connections stay open, and pass nothing more.
    pub fn fall_silent(&self) {
        self.silences.send_replace(());
    }

    /// While it is on, new connections wait before their first byte.
    pub fn stall_new_ones(&self, on: bool) {
        self.stalls_new_ones.send_replace(on);
    }
}

//! A TCP relay, which sees connections and nothing of what they carry.

use evenkeel::kube::Config;
use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU16, AtomicUsize, Ordering::SeqCst},
    },
};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
};

pub struct Relay {
    pub config: Config,
    controls: Arc<Controls>,
}

#[derive(Default)]
struct Controls {
    target: AtomicU16,
    accepted: AtomicUsize,
    silences: watch::Sender<()>,
    cuts: watch::Sender<()>,
    stalls_new_ones: watch::Sender<bool>,
    is_paused: watch::Sender<bool>,
}

impl Relay {
    pub async fn before(mut config: Config) -> Self {
        let (listener, controls) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<Controls>::default());
        controls.target.store(config.cluster_url.port_u16().unwrap(), SeqCst);
        let scheme = config.cluster_url.scheme_str().unwrap();
        config.cluster_url = format!("{scheme}://{}", listener.local_addr().unwrap()).parse().unwrap();
        let relay = Self { config, controls: controls.clone() };
        tokio::spawn(async move {
            while let Ok((caller, _)) = listener.accept().await {
                controls.accepted.fetch_add(1, SeqCst);
                tokio::spawn(carry(caller, controls.clone(), controls.silences.subscribe()));
            }
        });
        relay
    }

    pub fn accepted(&self) -> usize {
        self.controls.accepted.load(SeqCst)
    }

    /// The present connections stay open, and pass nothing more.
    pub fn fall_silent(&self) {
        self.controls.silences.send_replace(());
    }

    /// While it is on, new connections wait before their first byte.
    pub fn stall_new_ones(&self, on: bool) {
        self.controls.stalls_new_ones.send_replace(on);
    }

    /// While it is on, nothing passes. Nothing is lost either.
    pub fn pause(&self, on: bool) {
        self.controls.is_paused.send_replace(on);
    }

    /// Breaks the present connections, and leads new ones to `server`, as a load balancer does.
    pub fn switch_to(&self, server: &Config) {
        self.controls.target.store(server.cluster_url.port_u16().unwrap(), SeqCst);
        self.controls.cuts.send_replace(());
    }
}

async fn carry(mut caller: TcpStream, controls: Arc<Controls>, mut silence: watch::Receiver<()>) {
    drop(controls.stalls_new_ones.subscribe().wait_for(|stalls| !stalls).await);
    let (mut cut, mut pause) = (controls.cuts.subscribe(), controls.is_paused.subscribe());
    let Ok(mut server) = TcpStream::connect(("127.0.0.1", controls.target.load(SeqCst))).await else { return };
    for stream in [&caller, &server] {
        drop(stream.set_nodelay(true));
    }
    let mut copy = pin!(copy_bidirectional(&mut caller, &mut server));
    loop {
        let is_paused = *pause.borrow_and_update();
        tokio::select! {
            biased;
            _ = silence.changed() => std::future::pending().await,
            _ = cut.changed() => return,
            _ = pause.changed() => {}
            _ = &mut copy, if !is_paused => return,
        }
    }
}

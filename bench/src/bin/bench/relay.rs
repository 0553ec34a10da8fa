//! A TCP relay to the API server. Unlike the fault proxy, it leaves TLS and the choice of protocol to the two ends.

use crate::{contestant::Route, stage::Stage};
use anyhow::{Context, Result};
use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

pub struct Relay {
    pub route: Route,
    received: Arc<AtomicU64>,
    silence: watch::Sender<()>,
    _listener: JoinSet<()>,
}

impl Relay {
    pub async fn start(stage: &Stage) -> Result<Self> {
        let server = stage.cluster.config().cluster_url.authority().context("the server has no address")?.to_string();
        let socket = TcpListener::bind("127.0.0.1:0").await?;
        let address = socket.local_addr()?;
        let kubeconfig = stage.file(&format!("bench-relay-{}", address.port()));
        fs::write(&kubeconfig, fs::read_to_string(stage.cluster.kubeconfig())?.replace(&server, &address.to_string()))?;

        let (received, silence) = (Arc::<AtomicU64>::default(), watch::Sender::new(()));
        let (counter, signal, mut listener) = (received.clone(), silence.clone(), JoinSet::new());
        listener.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = socket.accept().await {
                connections.spawn(carry(client, server.clone(), counter.clone(), signal.subscribe()));
            }
        });
        let route = Route { kubeconfig, server: format!("https://{address}") };
        Ok(Self { route, received, silence, _listener: listener })
    }

    /// The bytes that the server has sent so far.
    pub fn received(&self) -> u64 {
        self.received.load(Relaxed)
    }

    /// The connections that are open stay so, and carry nothing more. New ones work.
    pub fn silence(&self) {
        self.silence.send_replace(());
    }
}

async fn carry(
    mut client: TcpStream,
    server: String,
    received: Arc<AtomicU64>,
    mut silence: watch::Receiver<()>,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
    let answers = async {
        let mut buffer = vec![0; 64 << 10];
        while let length @ 1.. = from_server.read(&mut buffer).await? {
            received.fetch_add(length as u64, Relaxed);
            to_client.write_all(&buffer[..length]).await?;
        }
        Ok(())
    };
    tokio::select! {
        biased;
        _ = silence.changed() => std::future::pending().await,
        ended = copy(&mut from_client, &mut to_server) => ended.map(drop),
        ended = answers => ended,
    }
}

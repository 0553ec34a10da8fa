//! Each limit on what an operator is sent, tried past it while the process has a cap on its memory.

use evenkeel_test::{Cluster, Match, Proxy, Reply, eventually, scrape};
use kube::client::ConfigExt;
use serde_json::json;
use std::{
    fs,
    io::{self, Read, Write},
    net::TcpStream,
    process::{Child, Command},
    sync::Arc,
    time::Duration,
};

/// In KiB. macOS takes the setting and does not enforce it.
const MEMORY: &str = "700000";
/// A read or a write that takes longer fails the test.
const PATIENCE: Duration = Duration::from_secs(60);
const MIB: usize = 1 << 20;
const ADMIT: &str = "/validate/pools.examples.evenkeel.dev/no-shrinking";
const CONVERT: &str = "/convert/pools.examples.evenkeel.dev";

struct Capped {
    child: Child,
    log: tempfile::NamedTempFile,
}

impl Capped {
    fn start(proxy: &Proxy) -> Self {
        let (log, mut command) = (tempfile::NamedTempFile::new().unwrap(), Command::new("/bin/sh"));
        command.args(["-c", r#"ulimit -d "$0" && exec "$@""#, MEMORY, env!("CARGO_BIN_EXE_pool-operator")]);
        command.env_clear().env("TOKIO_WORKER_THREADS", "2").arg("--kubeconfig").arg(proxy.kubeconfig());
        command.args(
            ["health-probe", "metrics", "webhook", "debug"].map(|name| format!("--{name}-bind-address=127.0.0.1:0")),
        );
        command.args(["--install-crds", "--webhook-url=https://127.0.0.1:0", "--cache-sync-timeout=1h"]);
        Self { child: command.stderr(log.reopen().unwrap()).spawn().unwrap(), log }
    }

    async fn says(&self, text: &str) -> String {
        let rest =
            async || Some(fs::read_to_string(self.log.path()).ok()?.split_once(text)?.1.split_once('\n')?.0.into());
        eventually(text, rest).await
    }

    async fn address(&self, server: &str) -> String {
        self.says(&format!("the {server} server is listening address=")).await
    }
}

impl Drop for Capped {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn dial(address: &str) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).and(stream.set_write_timeout(Some(PATIENCE))).unwrap();
    stream
}

/// A request whose length is not announced.
struct Post(rustls::StreamOwned<rustls::ClientConnection, TcpStream>);

impl Post {
    fn begin(address: &str, path: &str) -> Self {
        let mut config = kube::Config::new(Default::default());
        (config.accept_invalid_certs, config.root_cert) = (true, Some(Vec::new()));
        let tls =
            rustls::ClientConnection::new(Arc::new(config.rustls_client_config().unwrap()), "a".try_into().unwrap());
        let mut stream = rustls::StreamOwned::new(tls.unwrap(), dial(address));
        write!(stream, "POST {path} HTTP/1.1\r\nHost: a\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n")
            .unwrap();
        Self(stream)
    }

    fn send(&mut self, part: &str) -> io::Result<()> {
        self.0.write_all(format!("{:x}\r\n{part}\r\n", part.len()).as_bytes())
    }

    /// Returns how many MiB went out before the operator hung up.
    fn flood(&mut self, most: usize) -> usize {
        let part = " ".repeat(MIB);
        (0..most).take_while(|_| self.send(&part).is_ok()).count()
    }

    fn answer(mut self, body: &str) -> String {
        self.send(body).and(self.send("")).unwrap();
        let mut answer = String::new();
        self.0.read_to_string(&mut answer).unwrap();
        answer
    }
}

fn conversion_of(objects: &str) -> String {
    format!(r#"{{"request":{{"uid":"1","desiredAPIVersion":"examples.evenkeel.dev/v2","objects":[{objects}]}}}}"#)
}

#[tokio::test(flavor = "multi_thread")]
async fn past_each_limit_there_is_a_clear_refusal_and_the_operator_goes_on() {
    let cluster = Cluster::start().await.unwrap();
    let proxy = Proxy::start(cluster.config()).await.unwrap();
    let endless = Reply::status(200).body(format!(r#"{{"items":[{{{}"#, " ".repeat(65 * MIB)));
    let fault = proxy.respond(Match::list("machines").times(1), endless);
    let operator = Capped::start(&proxy);
    operator.says("an object is over the limit of 64 MiB").await;
    fault.lift();
    let (probes, webhooks) = (operator.address("health-probe").await, operator.address("webhook").await);
    eventually("readiness", async || scrape::get(&probes, "/readyz").filter(|(status, _)| *status == 200)).await;

    for (path, limit) in [(ADMIT, 8), (CONVERT, 128)] {
        assert!(Post::begin(&webhooks, path).flood(1000) < limit + 32);
        operator.says(&format!("the request is over the limit of {limit} MiB")).await;
    }
    // Each is within its own limit, and together they are past the cap.
    std::thread::scope(|scope| {
        let hold = || {
            let mut post = Post::begin(&webhooks, CONVERT);
            post.flood(100);
            post
        };
        drop([(); 8].map(|()| scope.spawn(hold)).map(|thread| thread.join().unwrap()));
    });
    operator.says("over the limit of 256 MiB in all").await;
    let is_idle = |(_, text): &(u16, String)| {
        scrape::sum(text.lines(), "controller_runtime_webhook_requests_in_flight") == Some(0.0)
    };
    let metrics = operator.address("metrics").await;
    eventually("the calls to end", async || scrape::get(&metrics, "/metrics").filter(is_idle)).await;

    let convert = |objects: &str| Post::begin(&webhooks, CONVERT).answer(&conversion_of(objects));
    assert!(convert(&json!({"a": " ".repeat(8 * MIB)}).to_string()).contains("is over the limit of 8 MiB"));
    assert!(convert(&("0,".repeat(20 * MIB) + "0")).contains("cannot be read"));
    let pool =
        json!({"apiVersion": "examples.evenkeel.dev/v1", "kind": "Pool", "metadata": {}, "spec": {"maxCores": 1}});
    assert_eq!(convert(&vec![pool.to_string(); 50_000].join(",")).matches(r#""cores":1"#).count(), 50_000);

    for address in [probes.clone(), metrics, operator.address("debug").await] {
        let (mut stream, header) = (dial(&address), "a".repeat(MIB));
        stream.write_all(b"GET / HTTP/1.1\r\nA: ").unwrap();
        assert!((0..32).any(|_| stream.write_all(header.as_bytes()).is_err()), "{address} takes an endless header");
        assert_eq!(scrape::get(&address, &format!("/?search={}", &header[..70_000])).unwrap().0, 414);
    }
    assert_eq!(scrape::get(&probes, "/healthz").unwrap().0, 200);
}

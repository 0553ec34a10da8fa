//! Which server a client talks to, with which credentials, and by which way.

use super::helpers::*;
use base64::{Engine, engine::general_purpose::STANDARD};
use evenkeel::{ClientBuilder, k8s_openapi::jiff::Timestamp};
use evenkeel_test::Proxy;
use parking_lot::Mutex;
use std::{fs, net::SocketAddr, path::PathBuf};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

/// A kubeconfig with the contexts `dev` and `prod`, and a plugin beside it.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn save(&self, current: &str, [dev, prod]: [&Value; 2], user: &Value) {
        let context = |name| json!({"name": name, "context": {"cluster": name, "user": "me"}});
        let config = json!({
            "current-context": current,
            "contexts": [context("dev"), context("prod")],
            "clusters": [{"name": "dev", "cluster": dev}, {"name": "prod", "cluster": prod}],
            "users": [{"name": "me", "user": user}],
        });
        fs::write(self.path("config"), config.to_string()).unwrap();
    }

    fn builder(&self) -> ClientBuilder {
        Client::builder("test").kubeconfig(self.path("config"))
    }

    /// A user whose plugin runs `script`, and then prints `status`.
    fn plugin(&self, script: &str, status: Value) -> Value {
        const VERSION: &str = "client.authentication.k8s.io/v1";
        let credential = json!({"apiVersion": VERSION, "kind": "ExecCredential", "status": status});
        fs::write(self.path("credential"), credential.to_string()).unwrap();
        let script = format!("cd \"$0\"; echo >> runs; {script}\ncat credential");
        let args = json!(["-c", script, self.0.path()]);
        json!({"exec": {"apiVersion": VERSION, "command": "/bin/sh", "args": args, "interactiveMode": "Never"}})
    }

    fn runs(&self) -> usize {
        fs::read(self.path("runs")).unwrap_or_default().len()
    }
}

fn behind(proxy: &Proxy) -> Value {
    json!({"server": proxy.config().cluster_url.to_string()})
}

/// The `cluster` and the `user` of the administrator's kubeconfig.
fn administrator(rig: &Rig) -> (Value, Value) {
    let config = json!(evenkeel::kube::config::Kubeconfig::read_from(rig.cluster.kubeconfig()).unwrap());
    (config["clusters"][0]["cluster"].clone(), config["users"][0]["user"].clone())
}

async fn token(rig: &Rig) -> String {
    let rule = json!({"apiGroups": [""], "resources": [MAPS], "verbs": ["get", "list", "watch"]});
    rig.cluster.identity(&rig.namespace, [serde_json::from_value(rule).unwrap()]).await.unwrap().token().into()
}

#[tokio::test]
async fn a_write_stays_with_its_cluster_when_the_current_context_changes() {
    let (rig, home) = (Rig::shared().await, Home::new());
    let (prod, (_, user)) = (Proxy::start(rig.cluster.config()).await.unwrap(), administrator(&rig));
    home.save("dev", [&behind(&rig.proxy), &behind(&prod)], &user);
    let client = home.builder().connect().await.unwrap();

    home.save("prod", [&behind(&rig.proxy), &behind(&prod)], &user);
    let _refusal = rig.proxy.respond(Match::create(MAPS).times(1), Reply::status(401));
    client.create(rig.config_map("a", "1")).await.unwrap();
    assert_eq!((rig.proxy.count(Match::create(MAPS)), prod.count(Match::any())), (2, 0));
}

#[tokio::test]
async fn the_credentials_of_a_context_that_now_names_another_server_go_nowhere() {
    let (rig, home) = (Rig::shared().await, Home::new());
    let (prod, (_, user)) = (Proxy::start(rig.cluster.config()).await.unwrap(), administrator(&rig));
    let dev = behind(&rig.proxy);
    home.save("dev", [&dev, &dev], &json!({"token": "outdated"}));
    let client = home.builder().connect().await.unwrap();

    let mut renamed = dev.clone();
    renamed["tls-server-name"] = "prod".into();
    for moved in [behind(&prod), renamed] {
        home.save("dev", [&moved, &dev], &user);
        assert_eq!(client.create(rig.config_map("a", "1")).await.unwrap_err().kind(), ErrorKind::Unauthorized);
    }
    assert_eq!(prod.count(Match::any()), 0);
    home.save("dev", [&dev, &dev], &user);
    client.create(rig.config_map("a", "1")).await.unwrap();
}

#[tokio::test]
async fn a_plugin_runs_once_at_start_and_leaves_the_runtime_free() {
    let (rig, home) = (Rig::shared().await, Home::new());
    let (cluster, _) = administrator(&rig);
    // It goes on only once this test's one thread has seen it run.
    let wait = "for _ in $(seq 300); do [ -e go ] && break; sleep 0.1; done; [ -e go ] || exit 1";
    home.save("dev", [&cluster; 2], &home.plugin(wait, json!({"token": token(&rig).await})));
    let release = async {
        eventually("the plugin", async || (home.runs() > 0).then_some(())).await;
        fs::write(home.path("go"), "").unwrap();
    };
    let (client, ()) = tokio::join!(home.builder().cache(rig.watch_of::<ConfigMap>()).connect(), release);
    let maps = evenkeel::kube::Api::<ConfigMap>::namespaced(client.unwrap().kube(), &rig.namespace);
    maps.list(&Default::default()).await.unwrap();
    assert_eq!(home.runs(), 1);
}

#[tokio::test]
async fn a_plugins_certificate_is_fetched_once_and_again_when_it_expires() {
    let home = Home::new();
    let (key, mut params) = (rcgen::KeyPair::generate().unwrap(), rcgen::CertificateParams::default());
    params.distinguished_name.push(rcgen::DnType::OrganizationName, "system:masters");
    let (certificate, key) = (params.self_signed(&key).unwrap().pem(), key.serialize_pem());
    fs::write(home.path("clients.crt"), &certificate).unwrap();
    let trust = format!("--client-ca-file={}", home.path("clients.crt").display());
    let rig = Rig::private(evenkeel_test::Cluster::builder().api_server_arg(trust)).await;
    let (cluster, _) = administrator(&rig);

    let mut status = json!({"clientCertificateData": certificate, "clientKeyData": key});
    home.save("dev", [&cluster; 2], &home.plugin("", status.clone()));
    let client = home.builder().cache(rig.watch_of::<ConfigMap>()).connect().await.unwrap();
    client.create(rig.config_map("a", "1")).await.unwrap();
    assert_eq!(home.runs(), 1);

    status["expirationTimestamp"] = Timestamp::now().to_string().into();
    home.plugin("", status);
    let client = home.builder().connect().await.unwrap();
    client.get::<ConfigMap>(rig.key("a")).await.unwrap();
    assert_eq!(home.runs(), 3);
}

#[tokio::test]
async fn a_watch_gets_new_credentials_while_a_call_that_asked_first_is_blocked() {
    let (rig, home) = (Rig::shared().await, Home::new());
    let (cluster, _) = administrator(&rig);
    let expired = json!({"token": token(&rig).await, "expirationTimestamp": "2020-01-01T00:00:00Z"});
    home.save("dev", [&cluster; 2], &home.plugin("", expired));
    // A short timeout ends each watch soon, and the next one needs the plugin.
    let builder = home.builder().request_timeout(SHORT_TIMEOUT);
    let client = builder.cache(rig.watch_of::<ConfigMap>()).connect().await.unwrap();
    let mut call = Box::pin(client.get::<Secret>(rig.key("a")).into_future());
    assert!(futures_util::FutureExt::now_or_never(&mut call).is_none());

    let (runs, deadline) = (home.runs(), std::time::Instant::now() + PATIENCE);
    while home.runs() < runs + 3 {
        assert!(std::time::Instant::now() < deadline, "the watch waited for the program's runtime");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[tokio::test]
async fn a_plugin_that_fails_is_named_without_its_output() {
    let home = Home::new();
    let cluster = json!({"server": "https://127.0.0.1:1"});
    for (script, status, fault) in [
        ("echo marked; echo marked >&2; exit 3", json!({}), "ended with exit status: 3"),
        ("echo '[marked'", json!({}), "not an ExecCredential"),
        ("", json!({"token": "a", "expirationTimestamp": "marked"}), "expirationTimestamp"),
    ] {
        home.save("dev", [&cluster; 2], &home.plugin(script, status));
        let error = home.builder().connect().await.unwrap_err().to_string();
        assert!(error.contains(fault) && error.contains("/bin/sh") && !error.contains("marked"), "{error}");
    }
}

#[tokio::test]
async fn a_token_file_of_a_given_config_is_read_again_after_a_401() {
    let (rig, home) = (Rig::shared().await, Home::new());
    fs::write(home.path("token"), "outdated").unwrap();
    let mut config = rig.cluster.config();
    config.auth_info = serde_json::from_value(json!({"tokenFile": home.path("token")})).unwrap();
    let client = Client::builder("test").config(config).connect().await.unwrap();
    fs::write(home.path("token"), token(&rig).await + "\n").unwrap();
    client.get::<ConfigMap>(rig.key("a")).await.unwrap();
}

async fn read_head(stream: &mut TcpStream) -> String {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(stream.read_u8().await.unwrap());
    }
    String::from_utf8(head).unwrap()
}

async fn read_counted(stream: &mut TcpStream) -> Vec<u8> {
    let mut bytes = vec![0; stream.read_u8().await.unwrap().into()];
    stream.read_exact(&mut bytes).await.unwrap();
    bytes
}

/// A proxy that takes `me` with the password `p@ss` to `target`. It notes each HTTP request's first line.
async fn gateway(socks: bool, target: &http::Uri) -> (SocketAddr, Arc<Mutex<Vec<String>>>) {
    let (listener, target) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), target.port_u16().unwrap());
    let (address, lines) = (listener.local_addr().unwrap(), Arc::<Mutex<Vec<String>>>::default());
    let noted = lines.clone();
    let relay = async move |mut caller: TcpStream| {
        let mut server = TcpStream::connect(("127.0.0.1", target)).await?;
        if socks {
            caller.read_u8().await?;
            read_counted(&mut caller).await;
            caller.write_all(&[5, 2]).await?;
            caller.read_u8().await?;
            assert_eq!([read_counted(&mut caller).await, read_counted(&mut caller).await], [&b"me"[..], b"p@ss"]);
            caller.write_all(&[1, 0]).await?;
            caller.read_exact(&mut [0; 10]).await?;
            caller.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
            noted.lock().push("SOCKS".into());
        } else {
            let head = read_head(&mut caller).await;
            noted.lock().extend(head.lines().next().map(str::to_owned));
            if !head.contains(&format!("Basic {}", STANDARD.encode("me:p@ss"))) {
                return caller.write_all(b"HTTP/1.1 407 Who\r\n\r\n").await;
            }
            match head.starts_with("CONNECT") {
                true => caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?,
                false => server.write_all(head.as_bytes()).await?,
            }
        }
        copy_bidirectional(&mut caller, &mut server).await.map(drop)
    };
    tokio::spawn(async move {
        while let Ok((caller, _)) = listener.accept().await {
            let relay = relay.clone();
            tokio::spawn(async move { relay(caller).await });
        }
    });
    (address, lines)
}

#[tokio::test]
async fn calls_and_watches_go_through_the_kubeconfigs_proxy() {
    let (rig, home) = (Rig::shared().await, Home::new());
    let (secure, user) = administrator(&rig);
    for (name, scheme, mut cluster, first_line) in [
        ("tunnel", "http", secure.clone(), "CONNECT 127.0.0.1:"),
        ("socks", "socks5", secure, "SOCKS"),
        ("plain", "http", behind(&rig.proxy), "GET http://127.0.0.1:"),
    ] {
        let server = cluster["server"].as_str().unwrap().parse().unwrap();
        let (address, lines) = gateway(name == "socks", &server).await;
        cluster["proxy-url"] = format!("{scheme}://me:p%40ss@{address}").into();
        home.save("dev", [&cluster; 2], &user);
        let client = home.builder().cache(rig.watch_of::<ConfigMap>()).connect().await.unwrap();
        client.create(rig.config_map(name, "1")).await.unwrap();
        let lines = lines.lock();
        assert!(lines.len() >= 2 && lines[0].starts_with(first_line), "{lines:?}");
    }
}

#[tokio::test]
async fn an_error_through_a_proxy_names_it_without_its_password() {
    let (rig, home) = (Rig::shared().await, Home::new());
    let (mut cluster, user) = administrator(&rig);
    let (address, _) = gateway(false, &rig.cluster.config().cluster_url).await;
    cluster["proxy-url"] = format!("http://me:marked@{address}").into();
    home.save("dev", [&cluster; 2], &user);
    let error = home.builder().connect().await.unwrap().get::<ConfigMap>(rig.key("a")).await.unwrap_err().to_string();
    assert!(error.contains(&format!("proxy http://{address}")) && !error.contains("marked"), "{error}");

    cluster["proxy-url"] = format!("ftp://me:marked@{address}").into();
    home.save("dev", [&cluster; 2], &user);
    let error = home.builder().connect().await.unwrap_err().to_string();
    assert!(error.contains("socks5") && !error.contains("marked"), "{error}");
}

#[tokio::test]
async fn the_kube_client_has_the_configs_path_and_headers_and_can_upgrade() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/prefix", listener.local_addr().unwrap());
    let mut config = evenkeel::kube::Config::new(url.parse().unwrap());
    config.root_cert = Some(Vec::new());
    config.auth_info = serde_json::from_value(json!({"token": "t", "as": "somebody"})).unwrap();
    config.headers.push(("x-extra".parse().unwrap(), "1".parse().unwrap()));
    let client = Client::builder("test").config(config).connect().await.unwrap();
    let serve = async {
        let (mut caller, _) = listener.accept().await.unwrap();
        let head = read_head(&mut caller).await;
        caller.write_all(b"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: echo\r\n\r\n!").await.unwrap();
        (head, caller)
    };
    let call = async {
        let request = http::Request::get("/exec?a=b").header("connection", "upgrade").header("upgrade", "echo");
        let response = client.kube().send(request.body(Vec::new().into()).unwrap()).await.unwrap();
        hyper_util::rt::TokioIo::new(hyper::upgrade::on(response).await.unwrap()).read_u8().await.unwrap()
    };
    let ((head, _caller), byte) = tokio::join!(serve, call);
    assert_eq!(byte, b'!');
    for line in ["GET /prefix/exec?a=b ", "authorization: Bearer t", "impersonate-user: somebody", "x-extra: 1"] {
        assert!(head.contains(line), "{head}");
    }
}

//! Which proxy leads to a server, by kubectl's rules.
//!
//! hyper-util's matcher follows curl. It differs from Go on loopback, ports, `*`, a leading dot and `ALL_PROXY`.

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderValue, Uri};
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use std::{env, net::IpAddr};

/// `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
#[derive(Clone)]
pub(super) struct Environment {
    https: Option<String>,
    http: Option<String>,
    exempt: String,
}

impl Environment {
    pub fn read() -> Self {
        let value = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
        let either = |name: &str| value(name).or_else(|| value(&name.to_lowercase()));
        Self {
            https: either("HTTPS_PROXY"),
            http: either("HTTP_PROXY"),
            exempt: either("NO_PROXY").unwrap_or_default(),
        }
    }

    pub fn proxy_for(&self, server: &Uri) -> Option<String> {
        let (proxy, usual_port) = if server.scheme_str()? == "http" { (&self.http, 80) } else { (&self.https, 443) };
        let (host, port) = (unbracketed(server.host()?).to_lowercase(), server.port_u16().unwrap_or(usual_port));
        let address = host.parse::<IpAddr>().ok().map(|address| address.to_canonical());
        let is_local = host == "localhost" || address.is_some_and(|address| address.is_loopback());
        let is_exempt = self.exempt.to_lowercase().split(',').any(|entry| covers(entry.trim(), &host, address, port));
        let proxy = proxy.as_ref().filter(|_| !is_local && !is_exempt)?;
        Some(if proxy.contains("://") { proxy.clone() } else { format!("http://{proxy}") })
    }

    /// `kube::Config::infer` copies `HTTPS_PROXY` without a look at `NO_PROXY`. Any other choice is the program's own.
    pub fn correct(&self, given: Option<Uri>, server: &Uri) -> Option<Uri> {
        let is_copied = given.is_some() && given == self.https.as_ref().and_then(|proxy| proxy.parse().ok());
        if is_copied { self.proxy_for(server)?.parse().ok().or(given) } else { given }
    }
}

/// Whether one entry of `NO_PROXY` covers a server. A name is never resolved.
fn covers(entry: &str, host: &str, address: Option<IpAddr>, port: u16) -> bool {
    if entry == "*" {
        return true;
    }
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    let name = match entry.rsplit_once(':').filter(|_| entry.parse::<IpAddr>().is_err()) {
        Some((name, only)) if only.is_empty() || only.parse() == Ok(port) => unbracketed(name),
        Some(_) => return false,
        None => entry,
    };
    if address.is_some() {
        return name.parse().ok().map(|name: IpAddr| name.to_canonical()) == address;
    }
    match name.strip_prefix("*.").or(name.strip_prefix('.')) {
        Some(parent) => host.ends_with(&format!(".{parent}")),
        None => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
    }
}

fn unbracketed(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

pub(super) fn without_password(url: &Uri) -> String {
    let place = url.authority().and_then(|authority| authority.as_str().rsplit('@').next());
    format!("{}://{}", url.scheme_str().unwrap_or("http"), place.unwrap_or_default())
}

/// A proxy's URL, taken apart.
pub(super) struct Proxy {
    /// Without the login.
    pub address: Uri,
    pub is_socks: bool,
    pub login: Option<Login>,
}

pub(super) struct Login {
    pub user: String,
    pub password: String,
}

impl Proxy {
    pub fn new(url: &Uri) -> Result<Self, String> {
        let mut address = without_password(url);
        let is_socks = match url.scheme_str() {
            None | Some("http" | "https") => false,
            Some("socks5" | "socks5h") => true,
            Some(_) => return Err(format!("the proxy {address} must be http, https or socks5")),
        };
        if is_socks && url.port().is_none() {
            address.push_str(":1080");
        }
        let login = url.authority().and_then(|authority| authority.as_str().rsplit_once('@')).map(|(login, _)| {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
            Login { user: decoded(user), password: decoded(password) }
        });
        Ok(Self { address: address.parse().map_err(|_| "the proxy's URL has no host")?, is_socks, login })
    }

    /// For `Proxy-Authorization`.
    pub fn authorization(&self) -> Option<HeaderValue> {
        let Login { user, password } = self.login.as_ref()?;
        let mut value =
            HeaderValue::try_from(format!("Basic {}", STANDARD.encode(format!("{user}:{password}")))).ok()?;
        value.set_sensitive(true);
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn environment(exempt: &str) -> Environment {
        Environment { https: Some("secure:3128".into()), http: Some("socks5://plain".into()), exempt: exempt.into() }
    }

    #[test]
    fn the_servers_scheme_chooses_the_variable() {
        let proxy = |server: &str| environment("").proxy_for(&server.parse().unwrap()).unwrap();
        assert_eq!([proxy("https://a"), proxy("http://a")], ["http://secure:3128", "socks5://plain"]);
    }

    #[test]
    fn no_proxy_means_what_it_means_to_kubectl() {
        for (exempt, direct, proxied) in [
            ("", "localhost 127.0.0.9:6443 [::1]", "a.b 10.0.0.1"),
            ("*", "a.b 10.0.0.1", ""),
            (" x , Example.com,", "example.com API.example.com:6443", "anexample.com example.com.au"),
            (".example.com", "api.example.com", "example.com"),
            ("*.example.com", "api.example.com", "example.com"),
            ("example.com:443", "example.com a.example.com:443", "example.com:6443"),
            ("10.0.0.0/8,fd00::/8", "10.1.2.3:6443 [fd00::1]", "11.0.0.1 [fe00::1] ten"),
            ("10.0.0.1:6443,fd00::1,[fd00::2]:443", "10.0.0.1:6443 [fd00::1]:1 [fd00::2]", "10.0.0.1 [fd00::2]:1"),
            (".0.1,:443,10.0.0.0/99", "", "10.0.0.1 a.b"),
        ] {
            let is_proxied =
                |host| environment(exempt).proxy_for(&format!("https://{host}").parse().unwrap()).is_some();
            assert!(!direct.split_whitespace().any(is_proxied), "{exempt}");
            assert!(proxied.split_whitespace().all(is_proxied), "{exempt}");
        }
    }

    #[test]
    fn a_given_config_keeps_its_proxy_unless_kube_copied_it_from_the_environment() {
        let correct = |given: &str| environment("a").correct(given.parse().ok(), &"https://a".parse().unwrap());
        assert_eq!(
            [correct("secure:3128"), correct(""), correct("http://own")],
            [None, None, "http://own".parse().ok()]
        );
    }

    #[test]
    fn fuzzing_a_star_exempts_all_and_an_address_keeps_no_login() {
        let sample = b"socks5://a:b%40@web.example:443 .example,*.b:80,10.0.0.0/8,[::1]:443";
        evenkeel_core::testing::seeds::fuzz(&[sample, b"http://[::ffff:10.0.0.1] 10.0.0.1:"], |bytes| {
            let text = String::from_utf8_lossy(bytes);
            let Some((Ok(url), exempt)) = text.split_once(' ').map(|(url, rest)| (url.parse::<Uri>(), rest)) else {
                return;
            };
            let environment =
                Environment { https: Some("p".into()), http: Some("p".into()), exempt: format!("{exempt},*") };
            assert_eq!(environment.proxy_for(&url), None);
            assert!(Proxy::new(&url).ok().is_none_or(|proxy| !proxy.address.to_string().contains('@')));
        });
    }
}

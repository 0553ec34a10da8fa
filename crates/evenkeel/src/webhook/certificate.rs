//! The certificate that the webhook server or the metrics server presents. It can be replaced at any time.

use super::keys;
use crate::{
    env::file::read_at_most,
    model::{Error, Result},
    wire::config::tls_provider,
};
use parking_lot::RwLock;
use rcgen::{CertificateParams, DnType};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use std::{
    fmt, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};
use tokio_rustls::TlsAcceptor;

/// Polling, unlike file notifications, sees through every way of swapping a directory.
const RELOAD_PERIOD: Duration = Duration::from_secs(1);
/// All that a mounted Secret can hold.
const FILE_MEBIBYTES: u64 = 1;

#[derive(Default)]
pub(crate) struct Certificate(RwLock<Option<Arc<CertifiedKey>>>);

impl Certificate {
    pub fn acceptor(self: &Arc<Self>) -> Result<TlsAcceptor> {
        let config = ServerConfig::builder_with_provider(tls_provider()?).with_safe_default_protocol_versions();
        let config = config.map_err(|error| Error::config(format!("the TLS provider cannot serve TLS: {error}")))?;
        Ok(Arc::new(config.with_no_client_auth().with_cert_resolver(self.clone())).into())
    }

    pub fn is_set(&self) -> bool {
        self.0.read().is_some()
    }

    /// For a server whose callers want encryption alone. Nobody can verify it, so it may as well never expire.
    pub fn set_self_signed(&self, name: &str) -> Result<()> {
        let sign = || {
            let (mut params, key) =
                (CertificateParams::new(["localhost".into(), "127.0.0.1".into()])?, keys::generate()?);
            params.distinguished_name.push(DnType::CommonName, name);
            Ok((params.self_signed(&key)?.pem(), key.serialize_pem()))
        };
        let signed = sign().map_err(|error: rcgen::Error| error.to_string());
        signed.and_then(|(chain, key)| self.set(chain.as_bytes(), key.as_bytes())).map_err(|fault| {
            Error::config(format!("cannot make a certificate for {name}: {fault}; give it one in files"))
        })
    }

    /// Takes PEM. After an error, the last good pair stays.
    pub fn set(&self, chain: &[u8], key: &[u8]) -> Result<(), String> {
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(without_mark(chain)).collect();
        let chain = chain.ok().filter(|chain| !chain.is_empty()).ok_or("tls.crt holds no certificate in PEM form")?;
        let key = PrivateKeyDer::from_pem_slice(without_mark(key))
            .map_err(|_| "tls.key holds no unencrypted PKCS #8, PKCS #1 or SEC 1 key in PEM form")?;
        let provider = tls_provider().map_err(|error| error.to_string())?;
        let pair = CertifiedKey::from_der(chain, key, &provider).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => "tls.key does not match the first certificate in tls.crt".into(),
            other => other.to_string(),
        })?;
        *self.0.write() = Some(Arc::new(pair));
        Ok(())
    }
}

fn without_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.read().clone()
    }
}

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Certificate").finish_non_exhaustive()
    }
}

/// A directory with `tls.crt` and `tls.key`.
pub(crate) struct Files {
    /// The server's name in its flag.
    server: &'static str,
    directory: PathBuf,
    certificate: Arc<Certificate>,
    loaded: [Vec<u8>; 2],
    /// `ca.crt` as it was last read. Empty if there is none.
    authority: Vec<u8>,
    is_authority_unreadable: bool,
    /// The fault that was last logged, while it lasts.
    reported: Option<String>,
}

impl Files {
    pub fn load(server: &'static str, directory: &Path, certificate: &Arc<Certificate>) -> Result<Self> {
        let (directory, certificate) = (directory.into(), certificate.clone());
        let mut files = Self {
            server,
            directory,
            certificate,
            loaded: Default::default(),
            authority: Vec::new(),
            is_authority_unreadable: false,
            reported: None,
        };
        files.reload().map(|_| files)
    }

    /// Says whether the pair or the authority is new.
    fn reload(&mut self) -> Result<bool> {
        let load = || {
            let read = |name| {
                read_at_most(&self.directory.join(name), FILE_MEBIBYTES).map_err(|error| format!("{name}: {error}"))
            };
            let pair = [read("tls.crt")?, read("tls.key")?];
            if pair != self.loaded || !self.certificate.is_set() {
                self.certificate.set(&pair[0], &pair[1])?;
            }
            Ok(pair)
        };
        let pair = load().map_err(|fault: String| {
            let (server, directory) = (self.server, self.directory.display());
            let remedy = format!("mend the files, or leave out --{server}-cert-path to have evenkeel make its own");
            Error::config(format!("cannot use the {server} certificate in {directory}: {fault}; {remedy}"))
        })?;
        let is_new_pair = std::mem::replace(&mut self.loaded, pair) != self.loaded;
        Ok(self.reload_authority() || is_new_pair)
    }

    /// Says whether it is new. One that cannot be read is not one that is gone, so the last one stays.
    fn reload_authority(&mut self) -> bool {
        let path = self.directory.join("ca.crt");
        let authority = match read_at_most(&path, FILE_MEBIBYTES) {
            Ok(authority) => authority,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            Err(error) => {
                if !std::mem::replace(&mut self.is_authority_unreadable, true) {
                    tracing::warn!("cannot read {}: {error}; mend it, or remove it", path.display());
                }
                return false;
            }
        };
        self.is_authority_unreadable = false;
        std::mem::replace(&mut self.authority, authority) != self.authority
    }

    /// What the API server should trust: `ca.crt`, or else the certificate itself.
    pub fn bundle(&self) -> String {
        let trusted = if self.authority.is_empty() { &self.loaded[0] } else { &self.authority };
        String::from_utf8_lossy(without_mark(trusted)).into_owned()
    }

    /// Serves the pair that is there now, if it is good, and says whether it is new.
    pub fn refresh(&mut self) -> bool {
        let reloaded = self.reload().map_err(|error| error.to_string());
        match &reloaded {
            Ok(true) => tracing::info!("serving a new {} certificate from {}", self.server, self.directory.display()),
            Err(fault) if self.reported.as_ref() != Some(fault) => {
                tracing::warn!("keeping the last good certificate: {fault}");
            }
            _ => {}
        }
        self.reported = reloaded.as_ref().err().cloned();
        reloaded == Ok(true)
    }

    /// Returns once a new pair is being served.
    pub async fn changed(&mut self) {
        loop {
            crate::env::sleep(RELOAD_PERIOD).await;
            if self.refresh() {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn a_new_authority_is_noticed_and_an_unreadable_one_is_not_taken_for_none() {
        let (directory, pair) =
            (tempfile::tempdir().unwrap(), rcgen::generate_simple_self_signed(["a".into()]).unwrap());
        let path = |name| directory.path().join(name);
        fs::write(path("tls.crt"), pair.cert.pem()).unwrap();
        fs::write(path("tls.key"), pair.signing_key.serialize_pem()).unwrap();
        let mut files = Files::load("webhook", directory.path(), &Arc::default()).unwrap();
        fs::write(path("ca.crt"), "authority").unwrap();
        assert!(files.refresh());

        fs::remove_file(path("ca.crt")).unwrap();
        fs::create_dir(path("ca.crt")).unwrap();
        assert!(!files.refresh());
        assert_eq!(files.bundle(), "authority");
    }
}

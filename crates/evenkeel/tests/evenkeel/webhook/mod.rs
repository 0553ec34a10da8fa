//! Webhooks, called by the real API server.

mod admission;
mod certificates;
mod conditions;
mod conversion;
mod finalizers;
mod key_formats;
mod requests;
mod slowness;
mod subresources;
mod whole_data;

use crate::log::Log;
use crate::{
    http::loopback,
    support::{Rig, Widget},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use evenkeel::{Admission, Handle, Operator, Options, Review, Verdict, k8s_openapi::api::core::v1::Secret};
use evenkeel_test::eventually;
use rustls::pki_types::{CertificateDer, ServerName, pem::PemObject};
use std::{io, sync::Arc};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

/// The webhooks are registered by URL, and for the rig's namespace alone.
pub fn options(rig: &Rig) -> Options {
    rig.options().webhook_address(loopback()).webhook_url("https://127.0.0.1:0")
}

/// An operator that denies a Widget called `denied`. It is named as the namespace, since its configuration has none.
fn gatekeeper(rig: &Rig) -> Operator {
    Operator::new(&rig.namespace).admission(Admission::validate("gate", async |review: Review<Widget>| {
        Ok(if review.object().metadata.name.as_deref() == Some("denied") {
            Verdict::deny("gate")
        } else {
            Verdict::allow()
        })
    }))
}

/// Starts a [`gatekeeper`], and waits until the API server calls it.
async fn start(rig: &Rig, operator: Operator, options: Options) -> Handle {
    let operator = operator.start(options).await.unwrap();
    operator.ready().await.unwrap();
    eventually("the webhook to be called", async || is_called(rig).await.then_some(())).await;
    operator
}

async fn is_called(rig: &Rig) -> bool {
    let answer = rig.other.create(rig.widget("denied")).dry_run().await;
    answer.is_err_and(|error| error.to_string().contains("denied the request: gate"))
}

/// The certificates of evenkeel's own CA.
async fn own_bundle(rig: &Rig) -> String {
    let secret = rig.other.get::<Secret>(rig.key(&format!("{}-webhook-ca", rig.namespace))).await.unwrap().unwrap();
    String::from_utf8(secret.data.as_ref().unwrap()["ca.crt"].0.clone()).unwrap()
}

fn encoded(bundle: &str) -> String {
    STANDARD.encode(bundle)
}

/// Fails unless the operator's certificate is for `host`, and is signed by one of `trusted`.
async fn connect(operator: &Handle, host: &str, trusted: &str) -> io::Result<TlsStream<TcpStream>> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(trusted.as_bytes()).map(Result::unwrap));
    let provider = rustls::crypto::CryptoProvider::get_default().unwrap().clone();
    let config = rustls::ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let connector = TlsConnector::from(Arc::new(config.with_root_certificates(roots).with_no_client_auth()));
    let stream = TcpStream::connect(operator.webhook_address().unwrap()).await?;
    connector.connect(ServerName::try_from(host.to_owned()).unwrap(), stream).await
}

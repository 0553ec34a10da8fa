//! An OTLP receiver on loopback.

use super::provider;
use crate::http::loopback;
use bytes::Bytes;
use http::HeaderMap;
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::{KeyValue, any_value::Value},
    trace::v1::Span,
};
use parking_lot::Mutex;
use prost::Message;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use std::{path::Path, sync::Arc};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Copy)]
pub enum Mood {
    Takes,
    /// With an answer that quotes the request's headers.
    Refuses,
    NeverAnswers,
}

#[derive(Clone)]
pub struct Export {
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

pub struct Collector {
    pub url: String,
    exports: Arc<Mutex<Vec<Export>>>,
    _listening: AbortOnDropHandle<()>,
}

impl Collector {
    /// `tls` is a directory with its certificate.
    pub async fn start(mood: Mood, tls: Option<&Path>) -> Self {
        let (listener, exports) = (TcpListener::bind(loopback()).await.unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let (tls, taken) = (tls.map(acceptor), exports.clone());
        let listen = async move {
            while let Ok((stream, _)) = listener.accept().await {
                match &tls {
                    None => drop(tokio::spawn(converse(stream, mood, taken.clone()))),
                    Some(tls) => {
                        let Ok(stream) = tls.accept(stream).await else { continue };
                        tokio::spawn(converse(stream, mood, taken.clone()));
                    }
                }
            }
        };
        Self { url, exports, _listening: AbortOnDropHandle::new(tokio::spawn(listen)) }
    }

    pub fn exports(&self) -> Vec<Export> {
        self.exports.lock().clone()
    }

    pub fn spans(&self) -> Vec<Span> {
        let resources = self.exports().into_iter().flat_map(|export| export.decode().resource_spans);
        resources.flat_map(|resource| resource.scope_spans).flat_map(|scope| scope.spans).collect()
    }
}

impl Export {
    fn decode(&self) -> ExportTraceServiceRequest {
        ExportTraceServiceRequest::decode(self.body.clone()).unwrap()
    }

    pub fn resource(&self, key: &str) -> Option<String> {
        attribute(&self.decode().resource_spans[0].resource.as_ref()?.attributes, key)
    }
}

pub fn attribute(attributes: &[KeyValue], key: &str) -> Option<String> {
    Some(match attributes.iter().find(|it| it.key == key)?.value.clone()?.value? {
        Value::StringValue(text) => text,
        Value::IntValue(number) => number.to_string(),
        other => format!("{other:?}"),
    })
}

fn acceptor(directory: &Path) -> TlsAcceptor {
    let certificate = CertificateDer::from_pem_file(directory.join("tls.crt")).unwrap();
    let key = PrivateKeyDer::from_pem_file(directory.join("tls.key")).unwrap();
    let config = rustls::ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
    Arc::new(config.with_no_client_auth().with_single_cert(vec![certificate], key).unwrap()).into()
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, mood: Mood, exports: Arc<Mutex<Vec<Export>>>) {
    let answer = |request: http::Request<Incoming>| {
        let exports = exports.clone();
        async move {
            let (head, body) = request.into_parts();
            let (quote, body) = (format!("{:?}", head.headers), body.collect().await?.to_bytes());
            exports.lock().push(Export { path: head.uri.path().into(), headers: head.headers, body });
            let (status, body) = match mood {
                Mood::Takes => (200, String::new()),
                Mood::Refuses => (401, quote),
                Mood::NeverAnswers => std::future::pending().await,
            };
            hyper::Result::Ok(http::Response::builder().status(status).body(Full::new(Bytes::from(body))).unwrap())
        }
    };
    let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(answer)).await;
}

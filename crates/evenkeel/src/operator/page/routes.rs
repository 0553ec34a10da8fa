//! The page's routes, and who is answered.

use super::{
    history::History,
    html::Html,
    object, overview,
    place::Place,
    views::{self, CacheView, Overview, ReplicaView},
};
use crate::{
    model::{HashSet, Key},
    operator::process::Process,
    wire::{
        response::{Response, respond, text},
        server::Request,
    },
};
use http::{HeaderValue, Method, StatusCode, header, uri::Authority};
use serde::Serialize;
use std::{net::IpAddr, sync::Arc};
use tokio::sync::watch;

const POLICY: &str =
    "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

pub(in crate::operator) struct Page {
    pub process: Arc<Process>,
    pub history: Arc<History>,
    /// The Lease's holder, if there is an election.
    pub holder: Option<watch::Receiver<String>>,
    /// Served beside loopback.
    pub hosts: Vec<String>,
}

impl Page {
    pub async fn answer(self: Arc<Self>, request: Request) -> Response {
        let mut response = self.route(request).await;
        response.headers_mut().insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
        response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response
    }

    async fn route(&self, request: Request) -> Response {
        if !self.serves(&request) {
            return text(StatusCode::FORBIDDEN, "this Host is not served; use localhost, or name it with --debug-host");
        }
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return text(StatusCode::METHOD_NOT_ALLOWED, "this page is read-only");
        }
        let place = Place::parse(request.uri().query().unwrap_or_default());
        match request.uri().path() {
            "/" => page(StatusCode::OK, overview::render(&self.overview(&place).await, &place)),
            "/api/overview" => json(&self.overview(&place).await),
            path @ ("/object" | "/api/object") => {
                let controllers = self.process.controllers();
                let inspector = controllers.iter().find(|inspector| inspector.runner.name() == place.controller);
                let (namespace, name) = place.object.split_once('/').unwrap_or(("", &place.object));
                let view =
                    async { views::object(inspector?, &self.history, Key::from_parts(namespace, name)).await }.await;
                match (view, path) {
                    (Some(view), "/object") => page(StatusCode::OK, object::render(&self.process.name, &view, &place)),
                    (None, "/object") => page(StatusCode::NOT_FOUND, object::unknown(&self.process.name, &place)),
                    (Some(view), _) => json(&view),
                    (None, _) => text(StatusCode::NOT_FOUND, "that controller has no such object; see /api/overview"),
                }
            }
            "/style.css" => respond(StatusCode::OK, "text/css; charset=utf-8", include_str!("style.css")),
            _ => text(StatusCode::NOT_FOUND, "see / and /api/overview"),
        }
    }

    /// A web site could otherwise point its own name at this address, and read the page through a visitor's browser.
    /// Any port will do, since a port forward changes it.
    fn serves(&self, request: &Request) -> bool {
        let authority = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        authority.is_some_and(|authority| {
            let host = authority.host().trim_matches(['[', ']']);
            let is_own =
                |ip: IpAddr| ip.is_loopback() || self.process.addresses.debug.is_some_and(|own| own.ip() == ip);
            let mut names = self.hosts.iter().map(|name| name.trim_matches(['[', ']'])).chain(["localhost"]);
            host.parse().is_ok_and(is_own) || names.any(|name| name.eq_ignore_ascii_case(host))
        })
    }

    async fn overview(&self, place: &Place) -> Overview {
        let mut controllers = Vec::new();
        for inspector in &self.process.controllers() {
            controllers.push(views::controller(inspector, &self.history, &place.search).await);
        }
        let (mut caches, mut specs) = (self.process.connection.caches(), HashSet::default());
        // Readers that follow the namespaces each have one, over the same watches.
        caches.retain(|cache| specs.insert(cache.spec.clone()));
        let caches = caches.iter().map(|cache| cache.status()).map(|status| CacheView {
            name: status.name().into(),
            objects: status.objects(),
            bytes: status.bytes(),
            last_contact_seconds: status.last_contact().map(|silence| silence.as_secs_f64()),
            error: status.error().map(ToString::to_string),
        });
        let replicas = self.process.tenancy.iter().flat_map(|tenancy| {
            tenancy.replicas().into_iter().map(|(name, buckets)| ReplicaView {
                is_this_process: name == tenancy.identity,
                name,
                buckets: buckets.len(),
            })
        });
        Overview {
            operator: self.process.name.clone(),
            election: self.holder.is_some(),
            leading: self.process.is_leader(),
            leader: self.holder.as_ref().map(|holder| holder.borrow().clone()).filter(|holder| !holder.is_empty()),
            controllers,
            caches: caches.collect(),
            replicas: replicas.collect(),
            clusters: self.process.open_links().into_iter().map(|(name, link)| views::cluster(name, &link)).collect(),
        }
    }
}

fn page(status: StatusCode, html: Html) -> Response {
    respond(status, "text/html; charset=utf-8", html.into_string())
}

fn json(value: &impl Serialize) -> Response {
    respond(StatusCode::OK, "application/json", serde_json::to_vec(value).unwrap_or_default())
}

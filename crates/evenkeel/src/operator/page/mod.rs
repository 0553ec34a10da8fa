//! The page that says why each object ran, and the same as JSON.

mod graph;
mod html;
mod object;
mod overview;

use super::handle::Process;
use crate::{
    controller::driver::inspect::{ControllerView, Inspector},
    model::Key,
    wire::server::{Request, Response, respond, text},
};
use html::Html;
use http::{HeaderValue, Method, StatusCode, header, uri::Authority};
use serde::Serialize;
use std::{net::IpAddr, sync::Arc};
use tokio::sync::watch;

const POLICY: &str =
    "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

pub(super) struct Page {
    pub process: Arc<Process>,
    pub inspectors: Vec<Inspector>,
    /// The Lease's holder, if there is an election.
    pub holder: Option<watch::Receiver<String>>,
    /// Served beside loopback.
    pub hosts: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Overview {
    operator: String,
    election: bool,
    leading: bool,
    leader: Option<String>,
    controllers: Vec<ControllerView>,
    caches: Vec<CacheView>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CacheView {
    name: String,
    objects: usize,
    bytes: usize,
    last_contact_seconds: Option<f64>,
    error: Option<String>,
}

/// What the address bar asks for.
#[derive(Clone, Default)]
struct Place {
    search: String,
    controller: String,
    object: String,
    live: bool,
}

impl Place {
    fn parse(query: &str) -> Self {
        let mut place = Self::default();
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            match &*name {
                "search" => place.search = value.trim().into(),
                "controller" => place.controller = value.into(),
                "object" => place.object = value.into(),
                "live" => place.live = true,
                _ => {}
            }
        }
        place
    }

    fn of_object(&self, controller: &str, object: &str) -> Self {
        Self { controller: controller.into(), object: object.into(), live: self.live, ..Self::default() }
    }

    fn url(&self, json: bool) -> String {
        let path = match (json, self.object.is_empty()) {
            (false, true) => "./",
            (false, false) => "object",
            (true, true) => "api/overview",
            (true, false) => "api/object",
        };
        let live = if self.live && !json { "1" } else { "" };
        let pairs =
            [("controller", &*self.controller), ("object", &self.object), ("search", &self.search), ("live", live)];
        let pairs = pairs.into_iter().filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        if query.is_empty() { path.into() } else { format!("{path}?{query}") }
    }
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
                let inspector = self.inspectors.iter().find(|inspector| inspector.name() == place.controller);
                let (namespace, name) = place.object.split_once('/').unwrap_or(("", &place.object));
                let view = async { inspector?.object(Key::from_parts(namespace, name)).await }.await;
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
        for inspector in &self.inspectors {
            controllers.push(inspector.controller(&place.search).await);
        }
        let caches = self.process.connection.caches();
        let caches = caches.iter().map(|cache| cache.status()).map(|status| CacheView {
            name: status.name().into(),
            objects: status.objects(),
            bytes: status.bytes(),
            last_contact_seconds: status.last_contact().map(|silence| silence.as_secs_f64()),
            error: status.error().map(ToString::to_string),
        });
        Overview {
            operator: self.process.name.clone(),
            election: self.holder.is_some(),
            leading: self.process.is_leader(),
            leader: self.holder.as_ref().map(|holder| holder.borrow().clone()).filter(|holder| !holder.is_empty()),
            controllers,
            caches: caches.collect(),
        }
    }
}

fn page(status: StatusCode, html: Html) -> Response {
    respond(status, "text/html; charset=utf-8", html.into_string())
}

fn json(value: &impl Serialize) -> Response {
    respond(StatusCode::OK, "application/json", serde_json::to_vec(value).unwrap_or_default())
}

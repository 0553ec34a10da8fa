//! The page that says why each object ran, and the same as JSON.

mod graph;
mod history;
mod html;
mod object;
mod overview;
mod place;
mod routes;
mod runs;
mod views;

pub(super) use {history::History, routes::Page};

//! Admission and conversion webhooks, and their certificates.
//!
//! [`admission`] and [`conversion`] are what a user declares, and [`routes`] serves them. [`registration`] describes
//! them to the API server. [`certificate`] is what the server presents: from files, or from the [`authority`], which
//! [`upkeep`] renews and injects. [`direct`] lets the test kit call a webhook with no server.

pub(crate) mod admission;
pub(crate) mod authority;
mod body;
pub(crate) mod certificate;
pub(crate) mod conversion;
mod converter;
mod declared;
pub(crate) mod direct;
mod finalizers;
mod keys;
mod nulls;
mod partial;
mod question;
pub(crate) mod registration;
pub(crate) mod review;
pub(crate) mod routes;
mod subresource;
pub(crate) mod upkeep;
pub(crate) mod verdict;

pub(crate) use declared::Webhooks;

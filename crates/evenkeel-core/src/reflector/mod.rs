//! Keeping one store equal to the cluster: what to request next, and what each answer means.
//!
//! A [`Mirror`] is the store with its health. The [`Reflector`] fills it from lists and watches, and the
//! [`Reader`] teaches it what the requests of readers and writers have shown.

mod health;
mod machine;
mod messages;
mod mirror;
mod paging;
mod reader;
mod route;
mod served;
#[cfg(test)]
mod simulation;
mod source;
mod succession;
#[cfg(test)]
mod tests;

pub use {
    health::{Health, Relists},
    machine::Reflector,
    messages::{Answer, Notice, Order},
    mirror::{Lesson, Mirror, Origin},
    paging::{FIRST_PAGE, Page, next_page_limit},
    reader::Reader,
    route::{Asker, Route},
    served::{Definition, Discovery, Served},
    source::{Listed, Source},
    succession::WATCH_PATIENCE,
};

//! Admission and conversion webhooks, and their certificates.
//!
//! [`admission`] and [`conversion`] are what a user declares, and [`routes`] serves them. [`registration`] describes
//! them to the API server. [`certificate`] is what the server presents: from files, or from the [`authority`], which
//! [`upkeep`] renews and injects.

pub(crate) mod admission;
pub(crate) mod authority;
pub(crate) mod certificate;
pub(crate) mod conversion;
pub(crate) mod registration;
pub(crate) mod review;
pub(crate) mod routes;
pub(crate) mod upkeep;

/// An operator's webhooks, checked and without their types.
#[derive(Default)]
pub(crate) struct Webhooks {
    pub admissions: Vec<admission::AnyAdmission>,
    pub conversions: Vec<conversion::Converter>,
}

impl Webhooks {
    pub fn is_empty(&self) -> bool {
        self.admissions.is_empty() && self.conversions.is_empty()
    }
}

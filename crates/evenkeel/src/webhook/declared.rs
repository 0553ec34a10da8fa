use super::{admission::AnyAdmission, converter::Converter};

/// An operator's webhooks, checked and without their types.
#[derive(Default)]
pub(crate) struct Webhooks {
    pub admissions: Vec<AnyAdmission>,
    pub conversions: Vec<Converter>,
}

impl Webhooks {
    pub fn is_empty(&self) -> bool {
        self.admissions.is_empty() && self.conversions.is_empty()
    }
}

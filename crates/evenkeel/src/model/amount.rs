use super::{quantity::millis, upstream::k8s_openapi::apimachinery::pkg::api::resource::Quantity};

/// A quantity in thousandths of its unit, for sums and comparisons, as Go's `MilliValue` gives it.
///
/// A part of a thousandth counts as a whole one. It is `None` if the text is no quantity, is finer than the server's
/// precision of a billionth, or is too large for billionths in an `i128`.
///
/// ```
/// use evenkeel::{k8s_openapi::apimachinery::pkg::api::resource::Quantity, milli_value};
///
/// let of = |text: &str| milli_value(&Quantity(text.into()));
/// assert_eq!([of("250m"), of("1.5"), of("1Ki"), of("1n")], [Some(250), Some(1500), Some(1_024_000), Some(1)]);
/// assert_eq!(of("lots"), None);
/// ```
pub fn milli_value(quantity: &Quantity) -> Option<i128> {
    millis(&quantity.0)
}

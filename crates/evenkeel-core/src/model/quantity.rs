//! Compares quantities by value, since the server respells them.

/// Whether two spellings are certainly the same amount. Anything malformed or out of range is not.
pub fn same_quantity(a: &str, b: &str) -> bool {
    nanos(a).is_some_and(|a| nanos(b) == Some(a))
}

/// A whole amount that is not negative, as of bytes.
pub fn whole_amount(text: &str) -> Option<usize> {
    nanos(text).filter(|nanos| nanos % 1_000_000_000 == 0).and_then(|nanos| (nanos / 1_000_000_000).try_into().ok())
}

/// The amount in thousandths, rounded away from zero as Kubernetes does.
pub fn millis(text: &str) -> Option<i128> {
    nanos(text).map(|nanos| nanos / 1_000_000 + (nanos % 1_000_000).signum())
}

/// The amount in billionths, which is the server's precision.
fn nanos(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (number, suffix) =
        unsigned.split_at(unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: i128 = [whole, fraction].concat().parse().ok()?;
    let place = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix).map(|place| place as i32);
    let (twos, tens) = if let Some(place) = place(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        (10 * (place + 1), 0)
    } else if let Some(place) = place(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        (0, 3 * (place - 3))
    } else {
        (0, suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into())
    };
    let scaled = digits.checked_mul(1 << twos)?;
    let exponent = tens + 9 - i32::try_from(fraction.len()).ok()?;
    let power = 10_i128.checked_pow(exponent.unsigned_abs())?;
    let amount =
        if exponent >= 0 { scaled.checked_mul(power)? } else { (scaled % power == 0).then_some(scaled / power)? };
    Some(if text.starts_with('-') { -amount } else { amount })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_amount_are_the_same() {
        for (a, b) in
            [("1000m", "1"), ("0.5", "500m"), ("1.5Gi", "1536Mi"), ("1e6", "1M"), ("1E", "1e18"), ("-.5", "-500m")]
        {
            assert!(same_quantity(a, b), "{a} {b}");
        }
        for (a, b) in [("1G", "1Gi"), ("1", "-1"), ("lots", "lots"), ("", "0"), ("1e99", "1e99"), ("1.2.3", "1.2.3")] {
            assert!(!same_quantity(a, b), "{a} {b}");
        }
    }

    proptest::proptest! {
        #[test]
        fn no_text_panics_and_a_sign_only_negates(text in "[0-9.]{0,45}([eE]-?[0-9]{0,4}|[a-zA-Zé]{0,2})") {
            proptest::prop_assert_eq!(nanos(&format!("-{text}")), nanos(&text).map(|amount| -amount));
        }
    }
}

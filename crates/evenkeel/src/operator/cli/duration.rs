//! Durations as Go programs take them.

use crate::model::upstream::kube::core::duration::{Duration as GoDuration, ParseError};
use std::time::Duration;

pub(super) fn parse(text: &str) -> Result<Duration, String> {
    // kube's parser also takes an empty text, a negative one, several signs, and a last `0` without a unit.
    let bare = text.strip_prefix('+').unwrap_or(text);
    let is_plain = bare == "0" || (!bare.starts_with(['+', '-']) && bare.ends_with(char::is_alphabetic));
    match bare.parse::<GoDuration>() {
        Ok(duration) if is_plain => Ok(duration.into()),
        Err(ParseError::Overflow) => Err("it is too long".into()),
        _ => Err("write it with units, such as 500ms, 30s, 1m30s or 1.5h".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_go_reads_them() {
        for (text, millis) in
            [("0", 0), ("500ms", 500), ("1m30s", 90_000), ("1.5h", 5_400_000), (".5s", 500), ("+2000µs", 2)]
        {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "30", "s", "-1s", "1d", "1 s", "1.2.3s", "1m30", "99999999999999999999999h"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn what_only_kube_would_take_is_refused() {
        for text in ["+", "-", "-0", "1m0", "++1s", "+-1s", "-0s", "1m-1s", "1e3s", "infs"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn fuzzing_a_part_of_zero_changes_nothing() {
        evenkeel_core::testing::seeds::fuzz(&[b"1h2m3.5s", "+.5µs".as_bytes(), b"0"], |bytes| {
            let text = String::from_utf8_lossy(bytes);
            if let Ok(duration) = parse(&text) {
                assert_eq!(parse(&format!("{text}0s")), Ok(duration), "{text}");
            }
        });
    }

    proptest::proptest! {
        #[test]
        fn parts_add_up_and_no_text_panics(a in "[0-9.]{0,22}[nuµmsh]{0,2}", b in "[0-9]{1,5}m?s") {
            if let (Ok(first), Ok(both)) = (parse(&a), parse(&format!("{a}{b}"))) && a != "0" {
                proptest::prop_assert_eq!(first + parse(&b).unwrap(), both);
            }
        }
    }
}

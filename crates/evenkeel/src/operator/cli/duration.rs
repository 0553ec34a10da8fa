//! Durations as Go programs take them.

use std::time::Duration;

const UNITS: [(&str, f64); 8] = [
    ("ns", 1e-9),
    ("us", 1e-6),
    ("\u{b5}s", 1e-6),
    ("\u{3bc}s", 1e-6),
    ("ms", 1e-3),
    ("s", 1.0),
    ("m", 60.0),
    ("h", 3600.0),
];

pub(super) fn parse(text: &str) -> Result<Duration, String> {
    let fault = || "write it with units, such as 500ms, 30s, 1m30s or 1.5h".to_owned();
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let (mut rest, mut total) = (text.strip_prefix('+').unwrap_or(text), Duration::ZERO);
    if rest == "0" {
        return Ok(total);
    }
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c)).ok_or_else(fault)?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let (_, seconds) = UNITS.iter().find(|(name, _)| *name == unit).ok_or_else(fault)?;
        let part = Duration::try_from_secs_f64(number.parse::<f64>().map_err(|_| fault())? * seconds);
        total = part.ok().and_then(|part| total.checked_add(part)).ok_or("it is too long")?;
        if tail.is_empty() {
            return Ok(total);
        }
        rest = tail;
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
    fn fuzzing_never_panics() {
        crate::model::seeds::fuzz(&[b"1h2m3.5s", "+.5µs".as_bytes(), b"0"], |bytes| {
            drop(parse(&String::from_utf8_lossy(bytes)))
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

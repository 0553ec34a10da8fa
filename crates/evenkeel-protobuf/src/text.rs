//! Strings as Go writes them into JSON.

use std::fmt::Write;

/// Go replaces each bad byte, where `from_utf8_lossy` replaces each bad sequence.
#[cold]
pub(crate) fn lossy(bytes: &[u8]) -> String {
    let mut out = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        out.push_str(chunk.valid());
        out.extend(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER));
    }
    out
}

/// RFC 3339 in UTC, with six decimals or none.
pub(crate) fn time(seconds: i64, micros: Option<u32>) -> String {
    let (year, month, day) = date(seconds.div_euclid(86_400));
    let clock = seconds.rem_euclid(86_400);
    let mut out = String::with_capacity(27);
    let pair = |out: &mut String, value: i64| {
        let value = value as u8 % 100;
        out.push(char::from(b'0' + value / 10));
        out.push(char::from(b'0' + value % 10));
    };
    if (0..10_000).contains(&year) {
        pair(&mut out, year / 100);
        pair(&mut out, year % 100);
    } else {
        let _ = write!(out, "{}{:04}", if year < 0 { "-" } else { "" }, year.abs());
    }
    for (before, value) in [('-', month), ('-', day), ('T', clock / 3600), (':', clock / 60 % 60), (':', clock % 60)] {
        out.push(before);
        pair(&mut out, value);
    }
    if let Some(micros) = micros {
        let _ = write!(out, ".{micros:06}");
    }
    out.push('Z');
    out
}

/// Year, month and day, from days since 1970. Counting years from March puts the leap day last.
fn date(days: i64) -> (i64, i64, i64) {
    const DAYS_IN_400_YEARS: i64 = 146_097;
    let days = days + 719_468;
    let (era, day) = (days.div_euclid(DAYS_IN_400_YEARS), days.rem_euclid(DAYS_IN_400_YEARS));
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (365 * year + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    (era * 400 + year + month / 10, (month + 2) % 12 + 1, day - (153 * month + 2) / 5 + 1)
}

/// As Go's `time.Duration` prints: `1h2m0.5s`, `1.5ms`, `0s`.
pub(crate) fn duration(nanos: i64) -> String {
    const SECOND: u64 = 1_000_000_000;
    let size = nanos.unsigned_abs();
    let mut out = String::from(if nanos < 0 { "-" } else { "" });
    let minutes = size / (60 * SECOND);
    let _ = match minutes {
        0 => Ok(()),
        1..60 => write!(out, "{minutes}m"),
        _ => write!(out, "{}h{}m", minutes / 60, minutes % 60),
    };
    let (decimals, unit) = match size {
        1..1_000 => (0, "ns"),
        1_000..1_000_000 => (3, "µs"),
        1_000_000..SECOND => (6, "ms"),
        _ => (9, "s"),
    };
    let (rest, scale) = (size % (60 * SECOND), 10u64.pow(decimals));
    let number = format!("{}.{:02$}", rest / scale, rest % scale, decimals as usize);
    out + number.trim_end_matches('0').trim_end_matches('.') + unit
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use crate::schema::Type;
    use crate::special;

    /// No kind holds a Duration, so the integration tests cannot reach it.
    #[test]
    fn durations_read_as_go_prints_them() {
        for (nanos, expected) in [
            (0, "0s"),
            (100, "100ns"),
            (1_100, "1.1µs"),
            (2_200_000, "2.2ms"),
            (10_000_000_000, "10s"),
            (245_001_000_000, "4m5.001s"),
            (3_600_000_000_000, "1h0m0s"),
            (480_000_000_001, "8m0.000000001s"),
            (i64::MAX, "2562047h47m16.854775807s"),
            (i64::MIN, "-2562047h47m16.854775808s"),
        ] {
            let mut bytes = vec![8];
            bytes.extend((0..10).map(|i| (nanos as u64 >> (7 * i)) as u8 & 0x7f | if i < 9 { 0x80 } else { 0 }));
            assert_eq!(String::deserialize(special::read(Type::Duration, &bytes).unwrap()).unwrap(), expected);
        }
    }
}

//! Sizes, times and counts, as people type and read them.

use std::time::Duration;

/// No process has a larger address space.
const LARGEST_SIZE: f64 = (1u64 << 48) as f64;

/// Splits `1.5 MB` into its number and its unit in lower case.
fn split_quantity(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let unit_start = text.find(char::is_alphabetic).unwrap_or(text.len());
    let (number, unit) = text.split_at(unit_start);
    let number = number.trim().replace('_', "");
    // Rust's own parser would also accept a sign.
    if !number.chars().all(|letter| letter.is_ascii_digit() || letter == '.') {
        return None;
    }
    Some((number.parse().ok()?, unit.to_lowercase()))
}

/// How many bytes a unit in lower case stands for.
fn bytes_per_unit(unit: &str) -> Option<f64> {
    if matches!(unit, "" | "b" | "byte" | "bytes") {
        return Some(1.0);
    }
    let (prefix, suffix) = unit.split_at_checked(1)?;
    let power = match prefix {
        "k" => 1,
        "m" => 2,
        "g" => 3,
        "t" => 4,
        _ => return None,
    };
    let base: f64 = match suffix {
        "" | "i" | "ib" => 1024.0,
        "b" => 1000.0,
        _ => return None,
    };
    Some(base.powi(power))
}

/// Reads `4096`, `512k`, `512KiB` or `1.5 MB`. A bare `k`, `M` or `G` is binary, as in perf.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let bytes = split_quantity(text).and_then(|(number, unit)| Some(number * bytes_per_unit(&unit)?));
    match bytes {
        Some(bytes) if bytes <= LARGEST_SIZE => Ok(bytes.round() as u64),
        Some(_) => Err(format!("`{}` is more than a process can hold; the most is 256T", text.trim())),
        None => Err(format!("`{}` is not a size; write it like 4096, 512k or 1.5MB", text.trim())),
    }
}

/// Reads `200ms`, `1.5s`, `2m` or `1h`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let seconds = split_quantity(text).and_then(|(number, unit)| match unit.as_str() {
        "us" | "µs" => Some(number / 1e6),
        "ms" => Some(number / 1e3),
        "" | "s" | "sec" | "secs" | "second" | "seconds" => Some(number),
        "m" | "min" | "mins" | "minute" | "minutes" => Some(number * 60.0),
        "h" | "hour" | "hours" => Some(number * 3600.0),
        "d" | "day" | "days" => Some(number * 86400.0),
        _ => None,
    });
    match seconds.map(|seconds| (seconds * 1e9).round()) {
        Some(nanos) if nanos < i64::MAX as f64 => Ok(Duration::from_nanos(nanos as u64)),
        Some(_) => Err(format!("`{}` is too long a time; the most is 100000d", text.trim())),
        None => Err(format!("`{}` is not a time; write it like 200ms, 1.5s or 2m", text.trim())),
    }
}

/// Three significant digits in binary units: `72 B`, `5.06 MiB`, `519 KiB`.
pub fn format_bytes(bytes: f64) -> String {
    /// From here on a value would be rounded to 1024, so it is shown in the next unit.
    const NEXT_UNIT_FROM: f64 = 1023.5;

    if bytes.abs() < NEXT_UNIT_FROM {
        // Adding zero turns a negative zero into a plain one.
        return format!("{} B", bytes.round() + 0.0);
    }
    let mut value = bytes;
    let mut unit = "B";
    for larger in ["KiB", "MiB", "GiB", "TiB", "PiB"] {
        if value.abs() >= NEXT_UNIT_FROM {
            value /= 1024.0;
            unit = larger;
        }
    }
    let decimals = match value.abs() {
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$} {unit}")
}

/// A whole number in groups of three digits: `200,172`.
pub fn format_count(count: f64) -> String {
    let sign = if count.round() < 0.0 { "-" } else { "" };
    format!("{sign}{}", indicatif::HumanCount(count.abs().round() as u64))
}

/// A time in a form that [`parse_duration`] reads back: `4.2 ms`, `0.31 s`, `95.0 s`.
pub fn format_seconds(seconds: f64) -> String {
    match seconds {
        0.0 => "0 s".into(),
        ..0.009_95 => format!("{:.1} ms", seconds * 1e3),
        ..0.099_5 => format!("{:.0} ms", seconds * 1e3),
        ..9.995 => format!("{seconds:.2} s"),
        _ => format!("{seconds:.1} s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for text in ["512k", "512K", "512KiB", " 512 kib\r", "524288", "524_288 B", "0.5M"] {
            assert_eq!(parse_size(text), Ok(512 << 10), "{text}");
        }
        assert_eq!(parse_size("1.5 MB"), Ok(1_500_000));
        for text in ["", "k", "-1", "1x", "1..2", "1e9", "nan", "inf", "1 é", "999999T"] {
            assert!(parse_size(text).unwrap_err().contains(&format!("`{text}`")), "{text}");
        }
    }

    #[test]
    fn times_are_read_as_people_type_them() {
        for (text, millis) in [("200ms", 200), ("1.5s", 1500), ("2m", 120_000), ("3", 3000), ("0.3 S", 300)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "warm", "-1s", "1k", "99999999999999d"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn figures_keep_three_digits() {
        let shown = [-0.2, 1023.0, 1024.0, 10_239.0, 531_456.0, -5_305_795.0].map(format_bytes);
        assert_eq!(shown, ["0 B", "1023 B", "1.00 KiB", "10.0 KiB", "519 KiB", "-5.06 MiB"]);
        assert_eq!([200_172.4, -1000.0].map(format_count), ["200,172", "-1,000"]);
        assert_eq!([0.0042, 0.031, 0.31, 95.0].map(format_seconds), ["4.2 ms", "31 ms", "0.31 s", "95.0 s"]);
    }
}

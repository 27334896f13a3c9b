use std::{fmt, str::FromStr};

use jiff::Timestamp;

/// jiff reads many more forms. With `digits`, the fraction must have just so many.
fn is_rfc3339(text: &str, digits: usize) -> bool {
    let form: String = text.chars().map(|one| if one.is_ascii_digit() { '0' } else { one }).collect();
    let rest = form.strip_prefix("0000-00-00T00:00:00");
    let fraction = ["Z", "+00:00", "-00:00"].iter().find_map(|zone| rest?.strip_suffix(zone));
    fraction.is_some_and(|fraction| digits == 0 || fraction.len() == digits + 1) && text.get(17..19) != Some("60")
}

macro_rules! time {
    ($(#[$doc:meta])* $name:ident, digits = $digits:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(Timestamp);

        impl $name {
            pub fn now() -> Self {
                Timestamp::now().into()
            }

            pub fn timestamp(self) -> Timestamp {
                self.0
            }
        }

        /// Drops what the wire cannot carry, so a value equals itself after a round trip.
        impl From<Timestamp> for $name {
            fn from(time: Timestamp) -> Self {
                let nanos = time.as_nanosecond();
                let whole = nanos - nanos.rem_euclid(10_i128.pow(9 - $digits));
                Self(Timestamp::from_nanosecond(whole).unwrap_or(Timestamp::MIN))
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                if !is_rfc3339(text, $digits) {
                    return Err(format!("{text:?} is not a time of the form {}", Self::default()));
                }
                text.parse::<Timestamp>().map(Self::from).map_err(|error| error.to_string())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(out, "{:.*}", $digits, self.0)
            }
        }
    };
}

time!(
    /// An instant, in whole seconds.
    Time, digits = 0
);
time!(
    /// An instant, in whole microseconds.
    MicroTime, digits = 6
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rfc_3339_is_a_time() {
        for (text, is_time, is_micro_time) in [
            ("2025-02-03T04:05:06Z", true, false),
            ("2025-02-03T04:05:06.000007-02:00", true, true),
            ("2025-02-03T04:05:06.7Z", true, false),
            ("2025-02-03 04:05:06Z", false, false),
            ("2025-02-03T04:05Z", false, false),
            ("2025-02-30T04:05:06Z", false, false),
        ] {
            assert_eq!((text.parse::<Time>().is_ok(), text.parse::<MicroTime>().is_ok()), (is_time, is_micro_time));
        }
    }
}

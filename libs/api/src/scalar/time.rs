use std::{fmt, str::FromStr};

use jiff::Timestamp;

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
            type Err = jiff::Error;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse::<Timestamp>().map(Self::from)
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

use std::cmp::Ordering;
use std::ops::{Add, AddAssign, Sub};
use std::{fmt, str::FromStr};

const NANOS: i128 = 1_000_000_000;
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// An exact amount, such as `100m` or `1.5Gi`. It prints in canonical form, in the notation that it was written in.
/// Quantities compare by amount alone.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    nanos: i128,
    notation: Notation,
    /// How it was written, padded with zeros, if its digits and its unit were the canonical ones already. Kubernetes
    /// keeps such a spelling, as in `1.500`, and a tool that compares manifests would otherwise see a change.
    spelling: [u8; 15],
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Notation {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    #[error("quantities must match the regular expression '^([+-]?[0-9.]+)([eEinumkKMGTP]*[-+]?[0-9]*)$'")]
    Format,
    #[error("a quantity must be below 1e29, with at most 38 digits")]
    Range,
}

impl Quantity {
    fn new(nanos: i128, notation: Notation) -> Self {
        Self { nanos, notation, spelling: Default::default() }
    }

    pub fn from_value(value: i64) -> Self {
        Self::new(i128::from(value) * NANOS, Notation::Decimal)
    }

    pub fn from_milli(milli: i64) -> Self {
        Self::new(i128::from(milli) * 1_000_000, Notation::Decimal)
    }

    /// Prints with `Ki`, `Mi` and so on.
    pub fn from_bytes(bytes: i64) -> Self {
        Self { notation: Notation::Binary, ..Self::from_value(bytes) }
    }

    /// Rounded away from zero, and held within `i64`.
    pub fn value(self) -> i64 {
        self.in_units_of(NANOS)
    }

    /// In thousandths, rounded away from zero, and held within `i64`.
    pub fn milli_value(self) -> i64 {
        self.in_units_of(1_000_000)
    }

    pub fn is_zero(self) -> bool {
        self.nanos == 0
    }

    pub fn is_negative(self) -> bool {
        self.nanos < 0
    }

    pub fn is_whole(self) -> bool {
        self.nanos % NANOS == 0
    }

    pub fn round_up_to_milli(self) -> Self {
        let nanos = divide_away_from_zero(self.nanos, 1_000_000).saturating_mul(1_000_000);
        if nanos == self.nanos { self } else { Self::new(nanos, self.notation) }
    }

    fn in_units_of(self, nanos: i128) -> i64 {
        divide_away_from_zero(self.nanos, nanos).clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }
}

fn divide_away_from_zero(amount: i128, unit: i128) -> i128 {
    amount / unit + (amount % unit).signum()
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if text.is_empty() || fraction.contains('.') {
            return Err(QuantityError::Format);
        }
        let (notation, factor, exponent) = if let Some(at) = DECIMAL.iter().position(|known| *known == suffix) {
            (Notation::Decimal, 1, at as i64 * 3 - 9)
        } else if let Some(at) = BINARY.iter().position(|known| *known == suffix) {
            (Notation::Binary, 1 << (10 * at), 0)
        } else {
            let exponent = suffix.strip_prefix(['e', 'E']).and_then(|digits| digits.parse::<i32>().ok());
            (Notation::Exponent, 1, exponent.ok_or(QuantityError::Format)?.into())
        };
        let (stated, places) =
            (format!("{}{fraction}", whole.trim_start_matches('0')), exponent - fraction.len() as i64);
        let is_canonical = match notation {
            _ if whole.trim_start_matches('0').is_empty() => false,
            Notation::Binary => {
                let is_short = stated.len() as u32 + i128::ilog2(factor) * 3 / 10 < 15;
                is_short && fraction.is_empty() && stated.parse::<u64>().is_ok_and(|count| count % 8 != 0)
            }
            _ => places >= -9 && places % 3 == 0 && !stated.ends_with("000"),
        };
        let fraction = fraction.trim_end_matches('0');
        let digits: i128 = format!("0{whole}{fraction}").parse().map_err(|_| QuantityError::Range)?;
        let nanos = digits.checked_mul(factor).and_then(|n| shift(n, exponent + 9 - fraction.len() as i64));
        let nanos = match notation {
            // Upstream caps these, and only these.
            Notation::Binary => nanos.unwrap_or(i128::MAX).min(i128::from(i64::MAX) * NANOS),
            _ => nanos.ok_or(QuantityError::Range)?,
        };
        let mut quantity = Self::new(if text.starts_with('-') { -nanos } else { nanos }, notation);
        if let Some(spelling) = quantity.spelling.get_mut(..text.len()).filter(|_| is_canonical) {
            spelling.copy_from_slice(text.as_bytes());
        }
        Ok(quantity)
    }
}

/// `amount` times ten to the power of `places`, rounded up.
fn shift(amount: i128, places: i64) -> Option<i128> {
    let power = u32::try_from(places.abs()).ok().and_then(|places| 10_i128.checked_pow(places));
    match power {
        Some(power) if places >= 0 => amount.checked_mul(power),
        Some(power) => Some(divide_away_from_zero(amount, power)),
        None => (places < 0 || amount == 0).then_some(amount.signum()),
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// Divides by `base` as often as that is exact, and at most `limit` times.
        fn reduce(mut amount: i128, base: i128, limit: usize) -> (i128, usize) {
            let mut steps = 0;
            while steps < limit && amount % base == 0 {
                (amount, steps) = (amount / base, steps + 1);
            }
            (amount, steps)
        }

        match self.notation {
            _ if self.spelling[0] != 0 => {
                out.write_str(str::from_utf8(&self.spelling).unwrap_or_default().trim_end_matches('\0'))
            }
            _ if self.is_zero() => out.write_str("0"),
            Notation::Binary if self.is_whole() && self.nanos.unsigned_abs() >= 1024 * NANOS as u128 => {
                let (amount, steps) = reduce(self.nanos / NANOS, 1024, BINARY.len() - 1);
                write!(out, "{amount}{}", BINARY[steps])
            }
            Notation::Exponent => match reduce(self.nanos, 1000, usize::MAX) {
                (amount, 3) => write!(out, "{amount}"),
                (amount, steps) => write!(out, "{amount}e{}", steps as i32 * 3 - 9),
            },
            _ => {
                let (amount, steps) = reduce(self.nanos, 1000, DECIMAL.len() - 1);
                write!(out, "{amount}{}", DECIMAL[steps])
            }
        }
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let notation = if self.is_zero() { other.notation } else { self.notation };
        Self::new(self.nanos.saturating_add(other.nanos), notation)
    }
}

impl AddAssign for Quantity {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.add(Self { nanos: other.nanos.saturating_neg(), ..other })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prints_in_canonical_form() {
        let cases = "0.1=100m 1000m=1 1.5Gi=1536Mi 1024Mi=1Gi 0.5Ki=512 1000Ki=1000Ki 1500=1500 2000=2k -1.5=-1500m \
                     1e3=1e3 12e2=1200 1E6=1E6 1e-3=1e-3 0Gi=0 .5=500m 5.=5. +2=+2 +2000=2k 1.500=1.500 08Ki=8Ki 1e-40=1e-9 0.0000000001=1n \
                     0.1Ki=102400m 1E=1E 100000Ei=9223372036854775807";
        for (written, canonical) in cases.split_whitespace().filter_map(|case| case.split_once('=')) {
            assert_eq!(written.parse::<Quantity>().unwrap().to_string(), canonical, "{written}");
        }
    }

    #[test]
    fn refuses_what_is_no_quantity() {
        for text in ["", "1.2.3", "1K", "1 Mi", "1mi", "one", "1e", "1e1.5"] {
            assert_eq!(text.parse::<Quantity>(), Err(QuantityError::Format), "{text}");
        }
        assert_eq!("1e2000000000".parse::<Quantity>(), Err(QuantityError::Range));
    }

    #[test]
    fn rounds_away_from_zero() {
        let quantity: Quantity = "1500001u".parse().unwrap();
        assert_eq!((quantity.value(), quantity.milli_value()), (2, 1501));
        assert_eq!((Quantity::default() - quantity).value(), -2);
    }
}

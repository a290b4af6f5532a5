//! The values of Roman numerals.

#[rustfmt::skip]
const SYMBOLS: [(&str, u64); 13] = [
    ("M", 1000), ("CM", 900), ("D", 500), ("CD", 400), ("C", 100), ("XC", 90), ("L", 50),
    ("XL", 40), ("X", 10), ("IX", 9), ("V", 5), ("IV", 4), ("I", 1),
];

/// Whether `c` is a capital that Roman numerals use.
pub fn is_roman_digit(c: char) -> bool {
    "IVXLCDM".contains(c)
}

/// The value of a numeral in capitals, if it is written in the standard way.
pub fn roman_value(numeral: &str) -> Option<u64> {
    let mut rest = numeral;
    let mut value = 0;
    for (symbol, worth) in SYMBOLS {
        while let Some(after) = rest.strip_prefix(symbol) {
            rest = after;
            value += worth;
        }
    }
    (value > 0 && standard_form(value) == numeral).then_some(value)
}

fn standard_form(mut value: u64) -> String {
    let mut numeral = String::new();
    for (symbol, worth) in SYMBOLS {
        while value >= worth {
            numeral.push_str(symbol);
            value -= worth;
        }
    }
    numeral
}

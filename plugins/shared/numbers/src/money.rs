//! The English words for an amount of money.

use crate::words::number;

/// The singular and the plural name of a unit of money.
struct Unit {
    one: &'static str,
    many: &'static str,
}

impl Unit {
    fn new(one: &'static str, many: &'static str) -> Self {
        Self { one, many }
    }

    fn count(&self, amount: &str) -> String {
        let name = if amount == "1" { self.one } else { self.many };
        format!("{} {name}", number(amount))
    }
}

/// A currency's main unit, and the hundredth part of that unit.
struct Currency {
    main: Unit,
    cent: Unit,
}

impl Currency {
    fn of_sign(sign: &str) -> Self {
        match sign {
            "$" => Self {
                main: Unit::new("dollar", "dollars"),
                cent: Unit::new("cent", "cents"),
            },
            "£" => Self {
                main: Unit::new("pound", "pounds"),
                cent: Unit::new("penny", "pence"),
            },
            "€" => Self {
                main: Unit::new("euro", "euros"),
                cent: Unit::new("cent", "cents"),
            },
            _ => Self {
                main: Unit::new("yen", "yen"),
                cent: Unit::new("sen", "sen"),
            },
        }
    }
}

/// Reads `amount` in the currency of `sign`. `scale` is a suffix such as `k` or ` million`.
pub fn money(sign: &str, amount: &str, scale: Option<&str>) -> String {
    let Currency { main, cent } = Currency::of_sign(sign);
    if let Some(scale) = scale {
        return format!("{} {} {}", number(amount), scale_word(scale), main.many);
    }
    let Some((whole, cents)) = amount.split_once('.').filter(|(_, cents)| cents.len() == 2) else {
        return main.count(amount);
    };
    if cents == "00" {
        return main.count(whole);
    }
    let cents = cent.count(cents.trim_start_matches('0'));
    if whole == "0" {
        cents
    } else {
        format!("{} and {cents}", main.count(whole))
    }
}

fn scale_word(scale: &str) -> &str {
    match scale {
        "k" | "K" => "thousand",
        "m" | "M" => "million",
        "B" | "bn" => "billion",
        word => word.trim_start(),
    }
}

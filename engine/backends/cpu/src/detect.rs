//! Chooses the instruction set to use.

use std::sync::OnceLock;

use plugin_api::Result;

use crate::check::against_portable;
use crate::isa::Isa;

/// The environment variable that names a set of kernels to use instead of the best.
const CHOICE_VARIABLE: &str = "DESCANT_CPU_KERNELS";

impl Isa {
    /// The best instruction set whose kernels agree with the portable ones on this CPU, unless
    /// `DESCANT_CPU_KERNELS` names another. A process chooses once.
    pub fn detect() -> Self {
        static CHOSEN: OnceLock<Isa> = OnceLock::new();
        *CHOSEN.get_or_init(|| {
            let wanted = std::env::var_os(CHOICE_VARIABLE).unwrap_or_default();
            choose(&wanted.to_string_lossy(), against_portable)
        })
    }
}

/// The first instruction set that passes `check`, from the one that is named `wanted` downwards.
fn choose(wanted: &str, check: impl Fn(Isa) -> Result<()>) -> Isa {
    let all = Isa::available();
    let named = all.iter().position(|isa| is_same_name(isa.name(), wanted));
    if named.is_none() && !wanted.is_empty() {
        let names: Vec<_> = all.iter().map(|isa| isa.name().to_lowercase()).collect();
        let names = names.join(", ");
        tracing::warn!(
            "{CHOICE_VARIABLE} is ignored: this CPU has no {wanted:?} kernels; it has {names}"
        );
    }
    for &isa in &all[named.unwrap_or(0)..] {
        if isa == Isa::PORTABLE {
            break;
        }
        match check(isa) {
            Ok(()) => return isa,
            Err(error) => tracing::warn!("the {} kernels are not used: {error}", isa.name()),
        }
    }
    Isa::PORTABLE
}

/// Case and hyphens do not count.
fn is_same_name(a: &str, b: &str) -> bool {
    a.replace('-', "").eq_ignore_ascii_case(&b.replace('-', ""))
}

#[cfg(test)]
mod tests {
    use plugin_api::require;

    use super::*;

    #[test]
    fn the_choice_follows_the_name() {
        for isa in Isa::available() {
            let name = isa.name().to_lowercase().replace('-', "");
            assert_eq!(choose(&name, |_| Ok(())), isa);
        }
        for unknown in ["", "mmx"] {
            assert_eq!(choose(unknown, |_| Ok(())), Isa::available()[0]);
        }
    }

    #[test]
    fn kernels_that_fail_their_check_are_passed_over() {
        let all = Isa::available();
        for (index, &broken) in all.iter().enumerate() {
            let check = |tried| {
                require!(tried != broken, "wrong");
                Ok(())
            };
            let next_best = all.get(index + 1).copied().unwrap_or(Isa::PORTABLE);
            assert_eq!(choose(broken.name(), check), next_best);
        }
    }
}

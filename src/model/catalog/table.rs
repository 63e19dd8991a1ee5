//! The rows of `models.tsv`, which `scripts/refresh_models.py` writes.

use jiff::civil::Date;

use super::family::bare_name;

const TABLE: &str = include_str!("models.tsv");

/// Names such as `gpt-4`, whose own models had small windows, are often given to deployments of other models.
const LEAST_BORROWED_WINDOW: u64 = 32_000;

/// What the table says of one model.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::model) struct Listed {
    pub context_window: Option<u64>,
    pub max_output_tokens: Option<u64>,
    pub retires: Option<Date>,
    pub successor: Option<&'static str>,
    traits: &'static str,
}

#[derive(Debug, Clone, Copy)]
pub(in crate::model) enum Trait {
    AlwaysThinks,
    Caches,
    NoForcedTools,
    NoMinimalEffort,
    /// It refuses `temperature` and `top_p`.
    NoSampling,
    Reasons,
    Sees,
}

impl Listed {
    /// The provider's own row, or else that of the model's maker, whose date of retirement does not bind a gateway.
    pub fn find(provider: &str, model: &str) -> Option<Self> {
        let bare = bare_name(model);
        let of_maker = || rows().find(|(_, name, _)| *name == bare).map(|(.., facts)| Self::parse(facts));
        match rows().find(|(owner, name, _)| (*owner, *name) == (provider, model)) {
            Some((.., facts)) => Some(Self::parse(facts)),
            None => of_maker()
                .filter(|listed| listed.context_window >= Some(LEAST_BORROWED_WINDOW))
                .map(|listed| Self { retires: None, successor: None, ..listed }),
        }
    }

    fn parse(facts: &'static str) -> Self {
        let mut cells = facts.split('\t').map(|cell| Some(cell).filter(|cell| *cell != "-"));
        let [window, output, retires, successor, traits] = std::array::from_fn(|_| cells.next().flatten());
        Self {
            context_window: window.and_then(|tokens| tokens.parse().ok()),
            max_output_tokens: output.and_then(|tokens| tokens.parse().ok()),
            retires: retires.and_then(|date| date.parse().ok()),
            successor,
            traits: traits.unwrap_or_default(),
        }
    }

    pub fn has(&self, wanted: Trait) -> bool {
        let wanted = match wanted {
            Trait::AlwaysThinks => "always_thinks",
            Trait::Caches => "caches",
            Trait::NoForcedTools => "no_forced_tools",
            Trait::NoMinimalEffort => "no_minimal_effort",
            Trait::NoSampling => "no_sampling",
            Trait::Reasons => "reasons",
            Trait::Sees => "sees",
        };
        self.traits.split(',').any(|name| name == wanted)
    }
}

/// Each row's provider, its model, and the rest of it.
fn rows() -> impl Iterator<Item = (&'static str, &'static str, &'static str)> {
    TABLE.lines().filter_map(|line| {
        let (provider, rest) = line.split_once('\t')?;
        let (model, facts) = rest.split_once('\t')?;
        Some((provider, model, facts))
    })
}

#[cfg(test)]
#[test]
fn every_row_is_read_whole() {
    assert_eq!(rows().count(), TABLE.lines().filter(|line| !line.starts_with('#')).count());
    for (_, model, facts) in rows() {
        let (listed, cells) = (Listed::parse(facts), facts.split('\t').collect::<Vec<_>>());
        assert!(cells.len() == 5 && listed.context_window.is_some(), "{model}");
        assert_eq!(listed.retires.is_some(), cells[2] != "-", "{model}");
    }
}

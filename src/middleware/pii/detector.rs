//! Finds one kind of personal data in a text.

use std::{net::IpAddr, ops::Range, sync::LazyLock};

use regex::Regex;

use crate::{
    base::OptionFault,
    fairness::{Deadline, TimedOut},
};

#[derive(Clone, Copy)]
enum Kind {
    Email,
    CreditCard,
    Ip,
    MacAddress,
    Url,
    Custom,
}

/// Word boundaries are ASCII, since many scripts put no space around a number.
const BUILT_IN: [(&str, Kind, &str); 5] = [
    ("email", Kind::Email, r"[A-Za-z0-9._%+-]+@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*\.[A-Za-z]{2,}"),
    ("credit_card", Kind::CreditCard, r"(?-u)\b\d{4,}(?:[ -]\d{3,})*\b"),
    ("ip", Kind::Ip, r"(?-u)\b(?:\d{1,3}(?:\.\d{1,3}){3}|[[:xdigit:]]{1,4}(?:::?[[:xdigit:]]{1,4}){1,7})\b"),
    ("mac_address", Kind::MacAddress, r"(?-u)\b[[:xdigit:]]{2}(?:[:-][[:xdigit:]]{2}){5}\b"),
    ("url", Kind::Url, r#"(?i)(?:https?://|(?-u:\b)www\.)[^\s<>"]*[^\s<>"'.,;:!?)\]}]"#),
];

/// What has been put in the place of data. A text is checked many times, and must change only once.
static STAND_INS: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"\[(?:REDACTED|MASKED)_\w+\]|<\w+_hash:[0-9a-f]{8}>|\*{4}[^*]{0,4}").ok());

pub(super) struct Detector {
    kind: Kind,
    pattern: Regex,
}

impl Detector {
    pub fn new(name: &str, pattern: Option<&str>) -> Result<Self, OptionFault> {
        if name.is_empty() || !name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_') {
            return Err(OptionFault::new("pii_type", "a type's name is made of letters, digits and `_`"));
        }
        let built_in = || BUILT_IN.iter().find(|known| known.0 == name).map(|known| (known.1, known.2));
        let Some((kind, pattern)) = pattern.map(|pattern| (Kind::Custom, pattern)).or_else(built_in) else {
            let known = BUILT_IN.map(|known| known.0).join(", ");
            return Err(OptionFault::new("pii_type", format!("give `{name}` a `detector`, or use one of: {known}")));
        };
        Ok(Self {
            kind,
            pattern: Regex::new(pattern).map_err(|fault| OptionFault::new("detector", fault.to_string()))?,
        })
    }

    /// In order, and not overlapping. Each match may take a pass over the rest of the text, hence the deadline.
    pub fn find(&self, text: &str, deadline: &Deadline) -> Result<Vec<Range<usize>>, TimedOut> {
        let mut found = Vec::new();
        deadline.check()?;
        for candidate in self.pattern.find_iter(text) {
            deadline.check()?;
            let (start, written) = (candidate.start(), candidate.as_str());
            match self.kind {
                _ if written.is_empty() => {}
                Kind::CreditCard => found.extend(cards(written).iter().map(|at| start + at.start..start + at.end)),
                // Without a digit it is more likely a path in a program, such as `Face::add`.
                Kind::Ip if written.parse::<IpAddr>().is_err() || !written.contains(char::is_numeric) => {}
                _ => found.push(candidate.range()),
            }
        }
        if !found.is_empty() {
            let stand_ins: Vec<_> = STAND_INS.iter().flat_map(|pattern| pattern.find_iter(text)).collect();
            found.retain(|range| {
                let before = stand_ins.partition_point(|stand_in| stand_in.start() <= range.start);
                stand_ins[..before].last().is_none_or(|stand_in| stand_in.end() < range.end)
            });
        }
        Ok(found)
    }

    pub fn mask(&self, found: &str) -> String {
        let last_part = found.rsplit(['.', ':']).next().unwrap_or_default();
        let last = |count: usize| found.char_indices().nth_back(count - 1).map_or(found, |(at, _)| &found[at..]);
        match self.kind {
            Kind::Email => format!("{found:.1}****@****.{last_part}"),
            Kind::CreditCard => format!("****-****-****-{}", last(4)),
            Kind::Ip if found.contains(':') => format!("*:*:{last_part}"),
            Kind::Ip => format!("*.*.*.{last_part}"),
            Kind::MacAddress => format!("**:**:**:**:**:{}", last(2)),
            Kind::Url => "[MASKED_URL]".to_owned(),
            Kind::Custom if found.chars().count() >= 8 => format!("****{}", last(4)),
            Kind::Custom => "****".to_owned(),
        }
    }
}

/// The card numbers among some groups of digits. A date or a security code often stands beside one.
fn cards(groups: &str) -> Vec<Range<usize>> {
    /// Nineteen digits, in groups of three or more.
    const LONGEST: usize = 25;

    let (mut cards, mut start) = (Vec::new(), 0);
    while let Some(rest) = groups.get(start..) {
        let ends = rest.match_indices([' ', '-']).map(|(at, _)| at).chain([rest.len()]);
        let card = ends.take_while(|end| *end <= LONGEST).find(|end| is_card_number(&rest[..*end]));
        cards.extend(card.map(|end| start..start + end));
        start += card.or_else(|| rest.find([' ', '-'])).unwrap_or(rest.len()) + 1;
    }
    cards
}

/// By its length and the Luhn check.
fn is_card_number(text: &str) -> bool {
    let digits = || text.chars().rev().filter_map(|digit| digit.to_digit(10));
    let weighed = digits().zip([1, 2].into_iter().cycle()).map(|(digit, weight)| digit * weight);
    (13..=19).contains(&digits().count()) && weighed.map(|n| n / 10 + n % 10).sum::<u32>().is_multiple_of(10)
}

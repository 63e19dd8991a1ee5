//! Which hosts a sandbox's commands may reach, and at which addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use url::Host;

use crate::base::OptionFault;

/// What the standard library has no test for, beside what it has: this network, carriers' shared addresses, protocols'
/// own, benchmarks', reserved ones, and Azure's agent for its machines.
const NOT_PUBLIC_V4: [Ipv4Net; 6] = [
    Ipv4Net::new_assert(Ipv4Addr::new(0, 0, 0, 0), 8),
    Ipv4Net::new_assert(Ipv4Addr::new(100, 64, 0, 0), 10),
    Ipv4Net::new_assert(Ipv4Addr::new(192, 0, 0, 0), 24),
    Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15),
    Ipv4Net::new_assert(Ipv4Addr::new(240, 0, 0, 0), 4),
    Ipv4Net::new_assert(Ipv4Addr::new(168, 63, 129, 16), 32),
];
const PUBLIC_V6: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::new(0x2000, 0, 0, 0, 0, 0, 0, 0), 3);
/// Teredo and 6to4, which can lead to any IPv4 address.
const TUNNELS_V6: [Ipv6Net; 2] = [
    Ipv6Net::new_assert(Ipv6Addr::new(0x2001, 0, 0, 0, 0, 0, 0, 0), 32),
    Ipv6Net::new_assert(Ipv6Addr::new(0x2002, 0, 0, 0, 0, 0, 0, 0), 16),
];
/// Its last four bytes are the IPv4 address that it is translated to.
const NAT64: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::new(0x64, 0xff9b, 0, 0, 0, 0, 0, 0), 96);

pub(in crate::files::shell) struct AllowList {
    rules: Vec<Rule>,
    /// As the config has them.
    pub entries: Vec<String>,
}

struct Rule {
    hosts: Hosts,
    /// Any, if there is none.
    port: Option<u16>,
}

#[derive(PartialEq)]
enum Hosts {
    Name(String),
    /// The end of their names, from the dot.
    Subdomains(String),
    Addresses(IpNet),
}

impl AllowList {
    pub fn new(entries: &[String]) -> Result<Self, OptionFault> {
        let parse = |(at, entry): (usize, &String)| {
            let forms = "write a host such as `example.com`, `*.example.com`, `example.com:443` or `10.1.0.0/16`";
            Rule::parse(entry).ok_or_else(|| OptionFault::new(at, forms).under("allow").under("network"))
        };
        Ok(Self { rules: entries.iter().enumerate().map(parse).collect::<Result<_, _>>()?, entries: entries.into() })
    }

    fn for_port(&self, port: u16) -> impl Iterator<Item = &Hosts> {
        self.rules.iter().filter(move |rule| rule.port.is_none_or(|only| only == port)).map(|rule| &rule.hosts)
    }

    /// Whether a command may ask for this host. No other name is even looked up, since a lookup can carry data out.
    pub(super) fn names(&self, host: &Host, port: u16) -> bool {
        let name = match host {
            Host::Domain(name) => name.trim_end_matches('.'),
            Host::Ipv4(address) => return self.names_address((*address).into(), port),
            Host::Ipv6(address) => return self.names_address((*address).into(), port),
        };
        self.for_port(port).any(|hosts| match hosts {
            Hosts::Name(listed) => listed == name,
            Hosts::Subdomains(end) => name.ends_with(end),
            Hosts::Addresses(_) => false,
        })
    }

    /// Whether to connect to an address that a named host has. Whoever controls the name chooses the address.
    pub(super) fn admits(&self, host: &Host, address: IpAddr, port: u16) -> bool {
        let is_localhost = matches!(host, Host::Domain(name) if name == "localhost") && address.is_loopback();
        is_public(address) || is_localhost || self.names_address(address, port)
    }

    fn names_address(&self, address: IpAddr, port: u16) -> bool {
        let address = address.to_canonical();
        self.for_port(port).any(|hosts| matches!(hosts, Hosts::Addresses(range) if range.contains(&address)))
    }

    /// Whether it names any of the host's own loopback addresses.
    pub fn names_loopback(&self) -> bool {
        self.rules.iter().any(|rule| match &rule.hosts {
            Hosts::Name(name) => name == "localhost",
            Hosts::Subdomains(_) => false,
            Hosts::Addresses(range) => range.addr().is_loopback() || range.contains(&IpAddr::from(Ipv4Addr::LOCALHOST)),
        })
    }
}

impl Rule {
    fn parse(entry: &str) -> Option<Self> {
        if let Some(range) = entry.parse().ok().or_else(|| entry.parse::<IpAddr>().ok().map(IpNet::from)) {
            return Some(Self { hosts: Hosts::Addresses(range), port: None });
        }
        let (host, port) = match entry.rsplit_once(':').filter(|_| !entry.ends_with(']')) {
            Some((host, port)) => (host, Some(port.parse().ok()?)),
            None => (entry, None),
        };
        let domain = host.strip_prefix("*.");
        let hosts = match (Host::parse(domain.unwrap_or(host)).ok()?, domain) {
            (Host::Domain(name), _) if name.contains('*') || name.starts_with('.') => return None,
            (Host::Domain(name), None) => Hosts::Name(name.trim_end_matches('.').to_owned()),
            (Host::Domain(name), Some(_)) => Hosts::Subdomains(format!(".{}", name.trim_end_matches('.'))),
            (Host::Ipv4(address), None) => Hosts::Addresses(IpAddr::from(address).into()),
            (Host::Ipv6(address), None) => Hosts::Addresses(IpAddr::from(address).into()),
            (_, Some(_)) => return None,
        };
        Some(Self { hosts, port })
    }
}

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            let is_local = v4.is_loopback() || v4.is_private() || v4.is_link_local() || v4.is_multicast();
            !is_local && !NOT_PUBLIC_V4.iter().any(|range| range.contains(&v4))
        }
        IpAddr::V6(v6) if NAT64.contains(&v6) => is_public(Ipv4Addr::from_bits(v6.to_bits() as u32).into()),
        IpAddr::V6(v6) => PUBLIC_V6.contains(&v6) && !TUNNELS_V6.iter().any(|range| range.contains(&v6)),
    }
}

/// What must hold for any texts: a name matches by whole labels, and opens no private address.
#[cfg(any(test, fuzzing))]
pub(crate) fn check_allow_list(entry: &str, host: &str) {
    let (Ok(list), Ok(host)) = (AllowList::new(&[entry.to_owned()]), Host::parse(host)) else { return };
    let Rule { hosts, port } = &list.rules[0];
    let port = port.unwrap_or(443);
    let labels = |name: &str| Vec::from_iter(name.trim_end_matches('.').split('.').map(str::to_owned));
    let is_named = match (hosts, &host) {
        (Hosts::Name(listed), Host::Domain(name)) => labels(listed) == labels(name),
        (Hosts::Subdomains(end), Host::Domain(name)) => labels(name)[1..].ends_with(&labels(&end[1..])),
        (Hosts::Addresses(_), Host::Ipv4(_) | Host::Ipv6(_)) => return,
        _ => false,
    };
    assert_eq!(list.names(&host, port), is_named);
    if is_named {
        assert!(!list.admits(&host, Ipv4Addr::new(10, 0, 0, 1).into(), port));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(entries: &[&str]) -> Result<AllowList, OptionFault> {
        AllowList::new(&Vec::from_iter(entries.iter().map(|entry| entry.to_string())))
    }

    #[test]
    fn a_host_is_named_only_by_its_own_entry() {
        let list = list(&["Git.Example.com", "*.pkg.example", "db.example:5432", "10.1.0.0/16", "[::1]:80"]).unwrap();
        let names = |(host, port): &(&str, u16)| list.names(&Host::parse(host).unwrap(), *port);
        let named =
            [("git.example.com.", 22), ("a.b.pkg.example", 443), ("db.example", 5432), ("10.1.2.3", 1), ("[::1]", 80)];
        assert!(named.iter().all(names));
        for other in [
            ("git.example.com.evil.example", 443),
            ("notgit.example.com", 443),
            ("pkg.example", 443),
            ("evilpkg.example", 443),
            ("db.example", 443),
            ("10.2.0.1", 80),
            ("[::1]", 81),
        ] {
            assert!(!names(&other), "{other:?}");
        }
    }

    #[test]
    fn what_is_no_host_is_a_fault() {
        for entry in ["", "*", "a.*.com", ".example.com", "https://example.com", "example.com/path", "*.1.2.3.4", "a:b"]
        {
            assert!(list(&[entry]).is_err(), "{entry}");
        }
    }

    #[test]
    fn a_name_leads_to_a_private_address_only_if_that_is_listed_too() {
        let (list, host) = (list(&["git.example", "10.0.0.7"]).unwrap(), Host::parse("git.example").unwrap());
        let admits = |address: &str| list.admits(&host, address.parse().unwrap(), 443);
        assert!(
            ["203.0.113.9", "2001:db8::1", "64:ff9b::cb00:7109", "10.0.0.7", "::ffff:10.0.0.7"].into_iter().all(admits)
        );
        let local = "127.0.0.1 0.0.0.0 10.0.0.8 172.16.0.1 192.168.1.1 169.254.0.1 100.64.0.1 255.255.255.255 :: ::1 \
            ::ffff:127.0.0.1 fe80::1 fd00::1 64:ff9b::7f00:1 2002:7f00:1::";
        assert_eq!(local.split_whitespace().find(|address| admits(address)), None);
    }
}

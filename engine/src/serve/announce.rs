//! Announces the Wyoming port by multicast DNS, which is how Home Assistant finds it.

use std::net::{IpAddr, SocketAddr};

use descant_config::Deploy;
use descant_server::Settings;
use mdns_sd::{IfKind, ServiceDaemon, ServiceInfo};

const SERVICE_TYPE: &str = "_wyoming._tcp.local.";
/// A DNS label has at most 63 bytes, and the instance's name holds more than the host's.
const MAX_HOST_CHARS: usize = 40;

/// The address to announce for a port that is `bound` there. `None` if the deploy file forbids an
/// announcement, or if no other machine could use the port.
pub fn address(bound: SocketAddr, deploy: &Deploy, settings: &Settings) -> Option<SocketAddr> {
    let accepts_others = settings.is_wyoming_open() || deploy.server.wyoming_peers.is_some();
    let is_wanted = deploy.server.wyoming_announce.unwrap_or(true);
    (is_wanted && accepts_others && !bound.ip().is_loopback()).then_some(bound)
}

/// Answers queries until the process ends. A failure is only logged, since the port still works.
pub fn start(address: SocketAddr) {
    match register(address) {
        Ok(name) => tracing::info!("Wyoming is announced as {name}"),
        Err(error) => tracing::warn!("Wyoming is not announced on the network: {error}"),
    }
}

/// The daemon's thread lives on after its handle is dropped.
fn register(address: SocketAddr) -> mdns_sd::Result<String> {
    let name = instance_name(address.port());
    let host = format!("{name}.local.");
    let daemon = ServiceDaemon::new()?;
    let service_at =
        |ips: &[IpAddr]| ServiceInfo::new(SERVICE_TYPE, &name, &host, ips, address.port(), None);
    daemon.disable_interface(IfKind::All)?;
    if address.ip().is_unspecified() {
        let interfaces = if address.is_ipv4() {
            IfKind::IPv4
        } else {
            IfKind::All
        };
        daemon.enable_interface(interfaces)?;
        daemon.disable_interface(vec![IfKind::LoopbackV4, IfKind::LoopbackV6])?;
        daemon.register(service_at(&[])?.enable_addr_auto())?;
    } else {
        daemon.enable_interface(IfKind::Addr(address.ip()))?;
        daemon.register(service_at(&[address.ip()])?)?;
    }
    Ok(name)
}

/// Home Assistant knows a server by this name, so the name must be the same at every start.
fn instance_name(port: u16) -> String {
    let host = gethostname::gethostname();
    let host = host.to_string_lossy();
    let label = host.chars().take_while(|&c| c != '.');
    let label = label.filter(|&c| c.is_ascii_alphanumeric() || c == '-');
    format!(
        "descant-{}-{port}",
        String::from_iter(label.take(MAX_HOST_CHARS))
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_announced(bound: &str, server_table: &str) -> bool {
        let deploy =
            Deploy::parse("test.toml".as_ref(), format!("[server]\n{server_table}")).unwrap();
        address(bound.parse().unwrap(), &deploy, &Settings::of(&deploy, "")).is_some()
    }

    #[test]
    fn only_a_port_that_other_machines_can_use_is_announced() {
        let key = "api_keys = ['0123456789abcdef']";
        assert!(is_announced("0.0.0.0:10200", ""));
        assert!(is_announced(
            "192.0.2.1:10200",
            &format!("{key}\nwyoming_peers = ['192.0.2.0/24']")
        ));
        assert!(!is_announced("127.0.0.1:10200", ""));
        assert!(!is_announced("[::1]:10200", ""));
        assert!(!is_announced("0.0.0.0:10200", key));
        assert!(!is_announced("0.0.0.0:10200", "wyoming_announce = false"));
    }
}

//! Wyoming's announcement by multicast DNS. The server and the listener share a network namespace of
//! their own, so nothing reaches this machine's real networks.

use std::process::Command;
use std::time::Duration;

use mdns_sd::{ServiceDaemon, ServiceEvent};

use crate::plugins::toy_deployment;
use crate::support::*;

const TEST_NAME: &str = "announcing::the_wyoming_port_is_found_on_its_network";
const IN_NAMESPACE: &str = "DESCANT_TEST_IS_IN_NAMESPACE";
const ADDRESS: &str = "192.0.2.1";

/// Runs `then` in a new network namespace, which has a pair of joined interfaces.
fn in_namespace(then: &[&str]) -> Command {
    let script = format!(
        "ip link set lo up && ip link add near type veth peer name far && \
         ip address add {ADDRESS}/24 dev near && ip link set near up && ip link set far up && exec \"$@\""
    );
    let mut command = Command::new("unshare");
    command
        .args(["--map-root-user", "--net", "sh", "-c", &script, "sh"])
        .args(then);
    command
}

#[test]
fn the_wyoming_port_is_found_on_its_network() {
    if std::env::var_os(IN_NAMESPACE).is_some() {
        return serve_and_browse();
    }
    if !in_namespace(&["true"])
        .output()
        .is_ok_and(|output| output.status.success())
    {
        return say_skipped("this user cannot make a network namespace");
    }
    let this_binary = std::env::current_exe().unwrap();
    let mut rerun = in_namespace(&[this_binary.to_str().unwrap(), "--exact", TEST_NAME]);
    // The other tests are using the link to the engine, which a second run would make anew.
    rerun.env("DESCANT_ENGINE", engine(&[]).get_program());
    let output = rerun.env(IN_NAMESPACE, "1").output().unwrap();
    assert_mentions(&String::from_utf8_lossy(&output.stdout), &["1 passed"]);
}

fn serve_and_browse() {
    let folder = Folder::empty();
    let config = toy_deployment(&folder, "");
    for (host, port) in [("0.0.0.0", 10_200), (ADDRESS, 10_201)] {
        let _server = Server::start(&["--config", &config, "--wyoming", &format!("{host}:{port}")]);
        let events = ServiceDaemon::new()
            .unwrap()
            .browse("_wyoming._tcp.local.")
            .unwrap();
        let service = loop {
            if let ServiceEvent::ServiceResolved(service) =
                events.recv_timeout(Duration::from_secs(60)).unwrap()
            {
                break service;
            }
        };
        assert_eq!(service.port, port);
        assert!(
            service.fullname.starts_with("descant-"),
            "{}",
            service.fullname
        );
        let addresses = service
            .addresses
            .iter()
            .map(|address| address.to_ip_addr().to_string());
        assert_eq!(Vec::from_iter(addresses), [ADDRESS]);
    }
}

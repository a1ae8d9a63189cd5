//! Settings as people type them, and what they are told of a wrong one.

use ringfab::raw::{Domain, check_settings};

use crate::support::*;

fn said(test: &str, variables: &[(&str, &str)]) -> String {
    let output = child(&format!("settings::{test}")).envs(variables.iter().copied()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn values_take_any_case_spaces_and_units() {
    if is_child() {
        check_settings().unwrap();
        let domain = Domain::builder().open().unwrap();
        let limits = domain.limits();
        return eprintln!("{} {} {}", limits.unexpected_bytes, limits.eager_bytes, limits.peers);
    }
    let variables = [
        ("FI_RINGFAB_UNEXPECTED_BYTES", "3 MB"),
        ("FI_RINGFAB_EAGER_BYTES", "64K "),
        ("FI_RINGFAB_MAX_PEERS", " 2k"),
        ("FI_RINGFAB_MAX_OPERATIONS", " "),
        ("FI_RINGFAB_SPIN_US", "50 US"),
        ("FI_RINGFAB_LINGER_MS", "30s"),
        ("FI_RINGFAB_HOOKS", "Faults : Seed = 3  FAULTS:busy=0,"),
        ("FI_RINGFAB_IFACE", "absent0, LO"),
    ];
    assert_eq!(said("values_take_any_case_spaces_and_units", &variables), "3145728 65536 2048\n");
}

#[test]
fn what_is_wrong_is_said_once_with_no_logger() {
    if is_child() {
        return eprintln!("{:?}", [check_settings().is_ok(), check_settings().is_ok()]);
    }
    for (name, value, words, is_usable) in [
        ("FI_RINGFAB_PORTS", "9:8", ["`9:8`", "must rise"], false),
        ("FI_RINGFAB_LINGER_MS", "long", ["\"long\"", "30s"], false),
        ("FI_RINGFAB_MAX_PEERS", "0", ["0 is", "from 1 to 4294967295"], false),
        ("FI_RINGFAB_HOOKS", "faults:busy=7", ["busy=7", "from 0 to 1"], false),
        ("FI_RINGFAB_IFACE", "absent0", ["`absent0`", "lo 127.0.0.1/8"], true),
        ("FI_RINGFAB_SHM_DIR", "/no/such/place", ["/no/such/place", "No such file"], true),
        ("FI_RINGFAB_TRANSPORTS", "udp", ["`udp`", "add tcp or shm"], true),
        ("FI_RINGFAB_TRANSPORT", "tcp", ["is not a setting", "mean FI_RINGFAB_TRANSPORTS?"], true),
        ("FI_RINGFAB_key", "sesame", ["is not a setting", "mean FI_RINGFAB_KEY?"], true),
        ("FI_RINGFAB_VERBS_SERVICE_LEVEL", "3", ["is not a setting", "mean FI_RINGFAB_VERBS_SL?"], true),
        ("FI_RINGFAB_VERBS_PARTITION_KEY", "0x1", ["is not a setting", "mean FI_RINGFAB_VERBS_PKEY?"], true),
        ("FI_RINGFAB_VERBS_TC", "106", ["is not a setting", "mean FI_RINGFAB_VERBS_TRAFFIC_CLASS?"], true),
        ("FI_RINGFAB_VERBS_GID_INDEX", "3", ["is not a setting", "mean FI_RINGFAB_VERBS_GID?"], true),
        ("FI_RINGFAB_VERBS_HCA", "mlx5_0", ["is not a setting", "ringfab info"], true),
        ("FI_RINGFAB_ZZZ", "1", ["is not a setting", "ringfab info"], true),
    ] {
        let said = said("what_is_wrong_is_said_once_with_no_logger", &[(name, value)]);
        let [warning, results] = said.lines().collect::<Vec<_>>()[..] else { panic!("{said}") };
        assert!(warning.contains(name) && words.iter().all(|word| warning.contains(word)), "{said}");
        assert!(results == format!("{:?}", [is_usable; 2]) && !said.contains("sesame"), "{said}");
    }
}

use ringfab::raw::hooks::{Faults, Operation as Kind, Stats, Trace};
use ringfab::raw::{Domain, Fault, Operation, Progress, Transport, Trigger, Work};

use crate::support::*;

#[test]
fn under_faults_every_accepted_send_ends_once_and_the_stats_agree() {
    on_each_transport(|transport| {
        let faults = Faults::new(1).busy(0.3).delay(0.5).errors(0.2);
        let sender = Station::open(sleepy(transport).hook(Stats::new()).hook(faults));
        let receiver = Station::open(builder(transport).progress(Progress::Automatic));
        let (peer, mut failed) = (sender.address_of(&receiver), 0);
        for context in 0..300 {
            receiver.expect(context);
            sender.send(peer, context, b"12345678");
            sender.queue.wait(1, None).unwrap();
            let entry = std::iter::repeat_with(|| sender.queue.read()).flatten().next().unwrap();
            assert_eq!((entry.context, entry.fault.unwrap_or(Fault::Injected)), (context, Fault::Injected));
            failed += u64::from(entry.fault.is_some());
        }
        let stats = sender.domain.stats().unwrap();
        let sends = stats.operation(Kind::Send);
        assert_eq!((sends.posted, sends.failed, sends.completed), (300, failed, 300 - failed));
        assert!(failed > 30 && sends.busy > 60, "{stats}");
        assert_eq!((sends.latency.samples(), stats.traffic(transport).sent), (300, 300 - failed));
        assert_eq!(stats.high_water_marks()[0].1, 1);
    });
}

#[test]
fn hooks_see_triggered_operations_counters_sets_and_try_waits() {
    watched(|| {
        let doomed = Faults::new(0).busy(0.0).delay(0.0).errors(1.0);
        let station = Station::open(builder(Transport::Shm).hook(Trace::new(String::new())).hook(doomed));
        let (counter, set) = (station.domain.counter().unwrap(), station.domain.poll_set().unwrap());
        set.add(&station.queue, 0).unwrap();
        let operation = Operation::new(station.address_of(&station), 0xc0de);
        // SAFETY: no memory is lent.
        unsafe { station.endpoint.defer(&operation, Work::Send(&[]), &Trigger::new(&counter, 4)) }.unwrap();
        assert!(station.queue.try_wait());
        counter.add(4);
        set.wait(&mut [0], None).unwrap();

        let trace = station.domain.with_hook(|trace: &mut Trace<String>| trace.output().clone()).unwrap();
        let seen: Vec<_> = trace.lines().map(|line| line.split_once(": ").unwrap().1).collect();
        let expected = [
            "send context=0xc0de len=0 peer=0x0 threshold=4",
            "try-wait allows sleep",
            "value=4 errors=0",
            "MESSAGE | SEND context=0xc0de len=0: an error injected by the faults hook",
            "wait ended",
            "ready=1",
        ];
        assert_eq!(seen, expected);
    });
}

#[test]
fn the_environment_chooses_hooks_and_stats_are_printed_at_close() {
    if is_child() {
        return watched(|| _ = link(&Station::open(builder(Transport::Shm)), &Station::open(builder(Transport::Shm))));
    }
    let mut child = child("hooks::the_environment_chooses_hooks_and_stats_are_printed_at_close");
    let output = child.env("FI_RINGFAB_HOOKS", "stats, trace,faults:seed=3:busy=0.5").output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{log}");
    for expected in
        ["transport shm: 1 sent (0 bytes), 0 received", "0 sent (0 bytes), 1 received", ": inject context=0x0"]
    {
        assert!(log.contains(expected), "{log}");
    }
}

#[test]
fn a_bad_setting_is_named() {
    if is_child() {
        return eprintln!("{}", Domain::builder().open().unwrap_err());
    }
    let cases = [
        ("FI_RINGFAB_HOOKS", "stats,sats", "\"sats\" is not a hook; there are trace, stats and faults"),
        ("FI_RINGFAB_HOOKS", "faults:busy=7", "faults takes seed=N"),
        ("FI_RINGFAB_KEY", "", "it is set but empty"),
        ("FI_RINGFAB_UNEXPECTED_BYTES", "lots", "\"lots\" is not a whole number"),
        ("FI_RINGFAB_MAX_PEERS", "4G", "4G is out of range"),
        ("FI_RINGFAB_MAX_OPERATIONS", "0", "0 is out of range"),
    ];
    for (name, value, reason) in cases {
        assert!(ringfab::raw::settings().any(|setting| setting.name == name));
        let log = child("hooks::a_bad_setting_is_named").env(name, value).output().unwrap().stderr;
        let log = String::from_utf8(log).unwrap();
        assert!(log.starts_with(&format!("{name}: {reason}")), "{log}");
    }
}

#[test]
fn a_choice_in_code_overrides_the_environment() {
    if is_child() {
        let domain = Domain::builder().limits(|limits| limits.eager_bytes = 5).open().unwrap();
        return eprintln!("{} {}", domain.limits().unexpected_bytes, domain.limits().eager_bytes);
    }
    let mut child = child("hooks::a_choice_in_code_overrides_the_environment");
    child.env("FI_RINGFAB_UNEXPECTED_BYTES", "3M").env("FI_RINGFAB_EAGER_BYTES", "1k");
    assert_eq!(String::from_utf8(child.output().unwrap().stderr).unwrap(), "3145728 5\n");
}

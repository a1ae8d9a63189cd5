use std::thread;

use ringfab::raw::{
    Addr, Bindings, Domain, Endpoint, EndpointConfig, EndpointKind, Error, EventKind, EventQueue, Fault, Listener,
    Operation, Threading, Transport, WaitSet,
};

use crate::support::*;

fn connected<T: Threading>(domain: &Domain<T>, events: &EventQueue<T>, context: u64) -> Endpoint<T> {
    let mut config = EndpointConfig::new(EndpointKind::Connected);
    config.context = context;
    config.bindings = Bindings::to_queue(&domain.completion_queue(0).unwrap());
    config.bindings.events = Some(events.clone());
    domain.endpoint(config).unwrap()
}

#[test]
fn one_event_queue_drives_a_listener_and_the_domains_of_both_sides() {
    on_each_transport(|transport| {
        let events = EventQueue::new(0).unwrap();
        let listener = Listener::open(&builder(transport), None, 1).unwrap();
        listener.listen(&events).unwrap();
        let client = connected(&builder(transport).open_single_owner().unwrap(), &events, 2);
        client.connect(listener.name(), b"may I").unwrap();

        let event = events.wait_read(None).unwrap();
        let EventKind::ConnectionRequest(request) = &event.kind else { panic!("{event:?}") };
        assert_eq!((event.context, &event.data[..]), (1, &b"may I"[..]));
        let server = connected(&builder(transport).open_single_owner().unwrap(), &events, 3);
        server.accept(request, b"you may").unwrap();
        assert!(matches!(request.reject(b""), Err(Error::NotFound)));
        assert_eq!(server.name(), listener.name());
        drop(listener);

        let mut answers = [(); 2].map(|()| events.wait_read(None).unwrap());
        answers.sort_by_key(|event| event.context);
        assert!(answers.iter().all(|event| matches!(event.kind, EventKind::Connected)), "{answers:?}");
        assert_eq!((&answers[0].data[..], answers[1].context), (&b"you may"[..], 3));

        // SAFETY: no memory is lent.
        unsafe { server.receiver().receive(&Operation::new(Addr::ANY, 0), &[]) }.unwrap();
        client.inject(&Operation::new(Addr::ANY, 0), &[]).unwrap();
        server.bindings().receive.unwrap().queue.wait(1, None).unwrap();
        drop(client);
        assert!(matches!(events.wait_read(None).unwrap().kind, EventKind::Shutdown(Fault::Closed)));
    });
}

#[test]
fn a_detached_request_outlives_its_listener_and_is_rejected_when_dropped() {
    on_each_transport(|transport| {
        let (events, domain) = (EventQueue::new(0).unwrap(), builder(transport).open().unwrap());
        let listener = Listener::open(&builder(transport), None, 0).unwrap();
        listener.listen(&events).unwrap();
        let [(_first, kept), (_second, dropped)] = [1, 2].map(|context| {
            let client = connected(&domain, &events, context);
            client.connect(listener.name(), b"").unwrap();
            let EventKind::ConnectionRequest(request) = events.wait_read(None).unwrap().kind else { panic!() };
            let detached = request.detach().unwrap();
            assert!(matches!(request.reject(b""), Err(Error::NotFound)));
            (client, detached)
        });
        drop((listener, dropped));
        let answer = events.wait_read(None).unwrap();
        assert!(matches!((answer.context, &answer.kind), (2, EventKind::ConnectFailed(Fault::Rejected))), "{answer:?}");

        let server = connected(&domain, &events, 3);
        server.accept(&kept, b"").unwrap();
        drop(kept);
        let answers = [(); 2].map(|()| events.wait_read(None).unwrap());
        assert!(answers.iter().all(|event| matches!(event.kind, EventKind::Connected)), "{answers:?}");
    });
}

#[test]
fn a_sleeper_drives_a_listener_that_was_tied_to_its_queue_later() {
    on_each_transport(|transport| {
        let (requests, set): (EventQueue, _) = (EventQueue::new(0).unwrap(), WaitSet::new());
        set.add(&requests).unwrap();
        let listener = Listener::open(&builder(transport), None, 0).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                set.wait(None).unwrap();
                let EventKind::ConnectionRequest(request) = requests.read().unwrap().kind else { panic!() };
                request.reject(b"no").unwrap();
            });
            thread::sleep(BRIEFLY);
            listener.listen(&requests).unwrap();
            let answers = EventQueue::new(0).unwrap();
            let client = connected(&builder(transport).open().unwrap(), &answers, 0);
            client.connect(listener.name(), b"").unwrap();
            let answer = answers.wait_read(None).unwrap();
            assert!(matches!(answer.kind, EventKind::ConnectFailed(Fault::Rejected)), "{answer:?}");
            assert_eq!(answer.data, b"no");
        });
    });
}

#[test]
fn an_unlocked_domain_can_be_driven_by_its_event_queue_from_another_thread() {
    watched(|| {
        // SAFETY: only this thread calls into the domain; the other uses the event queue alone.
        let receiver = Station::on(&unsafe { builder(Transport::Shm).open_unlocked() }.unwrap());
        let (sender, events) = (Station::open(builder(Transport::Shm)), EventQueue::new(0).unwrap());
        let mut bindings = receiver.endpoint.bindings();
        bindings.events = Some(events.clone());
        receiver.endpoint.rebind(bindings).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                assert!(matches!(events.wait_read(None).unwrap().kind, EventKind::PeerUp));
                assert!(matches!(events.wait_read(None).unwrap().kind, EventKind::PeerDown(_)));
            });
            let peer = link(&sender, &receiver);
            for context in 0..2_000 {
                receiver.expect(context);
                sender.nudge(peer);
                sender.domain.progress();
                assert_eq!(receiver.next().context, context);
            }
            drop(sender);
        });
    });
}

#[test]
fn more_requests_may_wait_for_an_answer_than_handshakes_may_be_unfinished() {
    on_each_transport(|transport| {
        let events = EventQueue::new(0).unwrap();
        let listener = Listener::open(&builder(transport).limits(|limits| limits.handshakes = 2), None, 1).unwrap();
        listener.listen(&events).unwrap();
        let domain = builder(transport).open_single_owner().unwrap();
        let _clients = [(); 20].map(|()| {
            let client = connected(&domain, &events, 2);
            client.connect(listener.name(), b"").unwrap();
            let event = events.wait_read(None).unwrap();
            assert!(matches!(event.kind, EventKind::ConnectionRequest(_)), "{event:?}");
            client
        });
    });
}

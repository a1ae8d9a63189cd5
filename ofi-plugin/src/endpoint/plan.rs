//! What is gathered between `fi_endpoint` and `fi_enable`, where ringfab opens an endpoint in one step.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use ringfab::raw::{self, Bindings, Counted, EndpointConfig, EndpointKind, JobKey, QueueBinding};

use super::senders::Witness;
use super::{Destinations, Endpoint, Role, Sources};
use crate::abi::*;
use crate::boundary::{Dependants, Errno, Handle, INVALID, Object, Result, require};
use crate::counter::Counter;
use crate::domain::{Domain, SharedTransmit};
use crate::event_queue::{EventQueue, SourceNumber};
use crate::info::Description;
use crate::queue::Queue;
use crate::request::Claim;
use crate::user_ids::Introductions;
use crate::vector::Vector;

/// The bind flag of each kind of operation that a counter can count, and the direction that it belongs to.
const COUNTED: [(u64, Counted, u64); 6] = [
    (FI_SEND, Counted::Send, FI_SEND),
    (FI_WRITE, Counted::Write, FI_SEND),
    (FI_READ, Counted::Read, FI_SEND),
    (FI_RECV, Counted::Receive, FI_RECV),
    (FI_REMOTE_WRITE, Counted::RemoteWrite, FI_RECV),
    (FI_REMOTE_READ, Counted::RemoteRead, FI_RECV),
];

pub struct Plan {
    pub opened: Option<raw::Endpoint>,
    pub description: Description,
    pub bindings: Bindings,
    pub request: Option<Claim>,
    pub min_multi_receive: Option<usize>,
    pub kind: EndpointKind,
    domain: raw::Domain,
    lanes: u8,
    events: Option<raw::EventQueue>,
    vector: Option<raw::AddressVector>,
    lane_bits: u32,
    user_ids: Introductions,
    shared_receiver: Option<raw::Receiver>,
    _shared_transmit: Option<Dependants>,
    number: Option<SourceNumber>,
    /// Taken early if the caller asks for the name before it enables the endpoint.
    pub port: Option<raw::Port>,
    witness: Witness,
}

impl Plan {
    pub fn new(domain: &Domain, description: Description, lanes: u8) -> Result<Self> {
        let kind = match description.ep.r#type {
            FI_EP_RDM => EndpointKind::Reliable,
            FI_EP_MSG => EndpointKind::Connected,
            FI_EP_DGRAM => EndpointKind::Datagram,
            _ => return Err(INVALID),
        };
        Ok(Self {
            opened: None,
            description,
            bindings: Bindings::default(),
            request: None,
            min_multi_receive: None,
            kind,
            domain: domain.raw.clone(),
            lanes,
            events: domain.events.get().cloned(),
            vector: None,
            lane_bits: 0,
            user_ids: Introductions::default(),
            shared_receiver: None,
            _shared_transmit: None,
            number: None,
            port: None,
            witness: Witness::default(),
        })
    }

    pub fn shared(self) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(self))
    }

    pub fn bind(&mut self, object: Handle, flags: u64) -> Result<()> {
        if let Ok(vector) = object.get::<Vector>() {
            self.user_ids.of_vector(&vector.user_ids)?;
            (self.vector, self.lane_bits) = (Some(vector.raw.clone()), vector.lane_bits);
        } else if let Ok(events) = object.get::<EventQueue>() {
            self.events = Some(events.raw.clone());
        } else if let Ok(transmit) = object.get::<SharedTransmit>() {
            self._shared_transmit = Some(transmit.dependants.clone());
        } else if let Ok(shared @ Endpoint { role: Role::SharedReceive, .. }) = object.get::<Endpoint>() {
            self.shared_receiver = Some(shared.receiving()?.raw.clone());
        } else {
            let mut bindings = self.bindings.clone();
            self.bind_results(&mut bindings, object, flags)?;
            self.bindings = bindings;
        }
        Ok(())
    }

    /// Some programs give the vector to each context in place of the scalable endpoint.
    pub fn bind_to_context(&mut self, bindings: &mut Bindings, object: Handle, flags: u64) -> Result<()> {
        match object.get::<Vector>() {
            Ok(_) if self.vector.is_some() => Ok(()),
            Ok(_) => self.bind(object, flags),
            Err(_) => self.bind_results(bindings, object, flags),
        }
    }

    /// Adds a completion queue or a counter to `bindings`.
    pub fn bind_results(&self, bindings: &mut Bindings, object: Handle, flags: u64) -> Result<()> {
        let Ok(queue) = object.get::<Queue>() else {
            let counter = &object.get::<Counter>()?.raw;
            require(*counter.domain() == self.domain, FI_EINVAL)?;
            require(COUNTED.iter().fold(flags, |rest, (flag, ..)| rest & !flag) == 0, FI_EBADFLAGS)?;
            COUNTED
                .iter()
                .filter(|(flag, ..)| flags & flag != 0)
                .for_each(|&(_, kind, _)| bindings.count(kind, counter));
            return Ok(());
        };
        require(*queue.raw.domain() == self.domain, FI_EINVAL)?;
        require(flags & !(FI_SEND | FI_RECV | FI_SELECTIVE_COMPLETION) == 0, FI_EBADFLAGS)?;
        let binding = Some(QueueBinding { queue: queue.raw.clone(), selective: flags & FI_SELECTIVE_COMPLETION != 0 });
        if flags & FI_SEND != 0 {
            bindings.transmit = binding.clone();
        }
        if flags & FI_RECV != 0 {
            self.user_ids.of_queue(&queue.user_ids)?;
            bindings.receive = binding;
        }
        if self.description.caps & FI_SOURCE_ERR != 0 {
            queue.sender_names.add(&self.witness);
        }
        Ok(())
    }

    /// Has the events of a connection name `endpoint`.
    pub fn report_as(&mut self, endpoint: &Endpoint) {
        if self.kind == EndpointKind::Connected && self.number.is_none() {
            self.number = Some(SourceNumber::new(endpoint.as_fid(), endpoint.head.fid.context, None));
        }
    }

    pub fn open(&mut self) -> Result<raw::Endpoint> {
        if let Some(opened) = &self.opened {
            return Ok(opened.clone());
        }
        let Description { caps, source, endpoint_key, .. } = &self.description;
        let mut config = EndpointConfig::new(self.kind);
        config.bindings = self.bindings.clone();
        if self.kind == EndpointKind::Connected {
            config.bindings.events = Some(self.events.clone().ok_or(Errno(FI_ENOEQ))?);
            config.context = self.number.as_ref().map_or(0, |number| number.0);
        } else {
            config.vector = Some(self.vector.clone().ok_or(Errno(FI_ENOAV))?);
        }
        (config.address, config.port) = (*source, self.port.take());
        config.shared_receiver = self.shared_receiver.clone();
        config.lanes = self.lanes;
        config.job_key = (!endpoint_key.is_empty()).then(|| JobKey::new(endpoint_key));
        config.flag_unknown_senders = caps & FI_SOURCE_ERR != 0;
        config.keep_receives_on_close = true;
        config.refuse_waiting_injects = true;
        let opened = self.opened.insert(self.domain.endpoint(config)?);
        self.witness.open(opened);
        Ok(opened.clone())
    }

    pub fn name(&mut self) -> Result<SocketAddr> {
        Ok(match (&self.opened, &self.port) {
            (Some(opened), _) => opened.name(),
            (None, Some(port)) => port.name(),
            (None, None) => self.port.insert(self.domain.port(self.kind, self.description.source, None)?).name(),
        })
    }

    pub fn destinations(&self) -> Destinations {
        Destinations { lane_bits: self.lane_bits }
    }

    pub fn sources(&self) -> Sources {
        let is_asked = self.description.caps & FI_DIRECTED_RECV != 0;
        Sources::new(self.lane_bits, is_asked && self.kind == EndpointKind::Reliable)
    }
}

/// Replaces the bindings of one direction of a lane, whose other direction is another context's.
pub fn rebind_direction(lane: &raw::Endpoint, direction: u64, from: &Bindings) -> Result<()> {
    let mut bindings = lane.bindings();
    match direction {
        FI_SEND => bindings.transmit = from.transmit.clone(),
        _ => bindings.receive = from.receive.clone(),
    }
    for &(_, kind, _) in COUNTED.iter().filter(|&&(.., side)| side == direction) {
        bindings.counters[kind as usize] = from.counters[kind as usize].clone();
    }
    Ok(lane.rebind(bindings)?)
}

//! `ringfab pingpong`: decides what to measure, and against which server.

mod bare;
mod client;
mod hello;
mod measure;
mod one_sided;
mod report;
mod second_process;
mod server;
mod station;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ringfab::NetworkSettings;

use crate::options::{Link, Op, Pingpong, size_text};
use bare::Bare;
use client::{Client, Messages};
use hello::Hello;
use measure::measure;
use one_sided::OneSided;
use report::{Report, StatsTable};
use second_process::SecondProcess;
use server::Server;
use station::{Attachment, Station};

/// How long a peer may be silent.
const PATIENCE: Duration = Duration::from_secs(20);
const LOOPBACK: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0));
/// The name of the device behind a window. No socket is opened for it.
const DEVICE: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 1));
const SIZES: [usize; 7] = [8, 64, 512, 4 << 10, 16 << 10, 64 << 10, 1 << 20];

pub fn run(options: &Pingpong) -> Result<()> {
    if let Some(address) = options.listen {
        return listen(options, address);
    }
    if options.second_process {
        return be_second_process(options);
    }
    let report = Run::new(options)?.measure_all()?;
    crate::print(&if options.json { serde_json::to_string_pretty(&report)? + "\n" } else { report.to_table() })
}

fn listen(options: &Pingpong, address: SocketAddr) -> Result<()> {
    let station = open_server(options, Some(address)).with_context(|| format!("cannot listen on {address}"))?;
    let mut server = Server::new(&station)?;
    crate::print(&format!("listening on {}\n", station.endpoint.name()))?;
    server.run()
}

fn be_second_process(options: &Pingpong) -> Result<()> {
    match open_server(options, options.transport.first().and_then(|&link| own_address(link))) {
        Ok(station) => {
            let mut server = Server::new(&station)?;
            second_process::print_addresses(station.endpoint.name())?;
            server.run()
        }
        // The first process reports it, so that the user sees one line.
        Err(error) => crate::print(&format!("{error:#}\n")),
    }
}

fn open_server(options: &Pingpong, address: Option<SocketAddr>) -> Result<Station> {
    options.transport.iter().try_for_each(|&link| require(link))?;
    let chosen = options.transport.iter().filter_map(|link| link.transport());
    let transports = (!options.transport.is_empty()).then(|| chosen.collect());
    Station::open(Attachment::Network { address, transports }, options)
}

/// Where the two processes of a run listen. Verbs needs its device's interface.
fn own_address(link: Link) -> Option<SocketAddr> {
    (link != Link::Verbs).then_some(LOOPBACK)
}

/// Our address on the route to `server`. Connecting a UDP socket sends nothing.
fn address_towards(server: SocketAddr) -> Result<SocketAddr> {
    let any =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { std::net::IpAddr::from(Ipv6Addr::UNSPECIFIED) };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(server).with_context(|| format!("no route to {server}"))?;
    let mut address = socket.local_addr()?;
    address.set_port(0);
    Ok(address)
}

fn require(link: Link) -> Result<()> {
    let Some(transport) = link.transport() else { return Ok(()) };
    let reports = NetworkSettings::from_env()?.with_transports(transport).report();
    match reports.into_iter().find(|report| report.transport == transport).and_then(|report| report.unavailable) {
        Some(reason) => bail!("{} is unavailable: {reason}", link.name()),
        None => Ok(()),
    }
}

/// The links that the flags name, else TCP and shared memory as far as the environment allows them.
fn links(options: &Pingpong) -> Result<Vec<Link>> {
    if options.window.is_some() {
        return Ok(vec![Link::Window]);
    }
    if !options.transport.is_empty() {
        options.transport.iter().try_for_each(|&link| require(link))?;
        return Ok(options.transport.clone());
    }
    let allowed = NetworkSettings::from_env()?.transports();
    let mut links = vec![Link::Tcp, Link::Shm, Link::Verbs];
    links.retain(|link| link.transport().is_some_and(|transport| allowed.contains(transport)));
    if links != [Link::Verbs] {
        links.retain(|&link| link != Link::Verbs);
    }
    ensure!(!links.is_empty(), "FI_RINGFAB_TRANSPORTS allows none of tcp, shm and verbs");
    Ok(links)
}

struct Run<'a> {
    options: &'a Pingpong,
    links: Vec<Link>,
    sizes: Vec<usize>,
    progress: ProgressBar,
    report: Report,
}

impl<'a> Run<'a> {
    fn new(options: &'a Pingpong) -> Result<Self> {
        let sizes = match (options.op, &options.size[..]) {
            (Op::Atomic, [] | [8]) => vec![8],
            (Op::Atomic, _) => bail!("--op atomic adds one 64-bit number, so --size can only be 8"),
            (_, []) => SIZES.to_vec(),
            (_, chosen) => chosen.to_vec(),
        };
        // It draws on a terminal only, and only between rows, so it does not disturb the timing.
        let progress = ProgressBar::no_length()
            .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")?)
            .with_finish(ProgressFinish::AndClear);
        let report = Report { op: options.op, wait: options.wait, results: vec![], notes: vec![], stats: vec![] };
        Ok(Self { options, links: links(options)?, sizes, progress, report })
    }

    fn has_baseline(&self, link: Link) -> bool {
        link == Link::Tcp && self.options.op == Op::Send && self.options.server.is_none()
    }

    fn measure_all(mut self) -> Result<Report> {
        let rounds: usize = self.links.iter().map(|&link| 1 + usize::from(self.has_baseline(link))).sum();
        self.progress.set_length((rounds * self.sizes.len()) as u64);
        for link in self.links.clone() {
            match (&self.options.window, self.options.server) {
                (Some(path), _) => {
                    let attachment = Attachment::Window { path, device: DEVICE };
                    self.measure_link(link, attachment, DEVICE)
                        .with_context(|| format!("window {}", path.display()))?;
                }
                (None, Some(server)) => self.measure_given_server(link, server)?,
                (None, None) => self.measure_own_server(link)?,
            }
        }
        ensure!(!self.report.results.is_empty(), "nothing was measured: {}", self.report.notes.join(" "));
        Ok(self.report)
    }

    fn measure_given_server(&mut self, link: Link, server: SocketAddr) -> Result<()> {
        let transports = link.transport().map(Into::into);
        let attachment = Attachment::Network { address: Some(address_towards(server)?), transports };
        let rows_before = self.report.results.len();
        match self.measure_link(link, attachment, server) {
            // Nobody asked for shared memory by name, and the server may well be on another host.
            Err(_)
                if self.options.transport.is_empty() && rows_before > 0 && self.report.results.len() == rows_before =>
            {
                self.report.notes.push(format!("{} does not reach this server.", link.name()));
                Ok(())
            }
            result => result.with_context(|| format!("{server} over {}", link.name())),
        }
    }

    fn measure_own_server(&mut self, link: Link) -> Result<()> {
        let server = SecondProcess::start(link, self.options.wait)?;
        let attachment =
            Attachment::Network { address: own_address(link), transports: link.transport().map(Into::into) };
        self.measure_link(link, attachment, server.address).with_context(|| format!("over {}", link.name()))?;
        if self.has_baseline(link) {
            for size in self.sizes.clone().into_iter().filter(|&size| size > 0) {
                self.show_progress(Link::BareTcp, size);
                let row = measure(&mut Bare::new(server.bare_address, size), Link::BareTcp, size, self.options.time);
                self.report.results.push(row.context("over the bare socket")?);
            }
        }
        Ok(())
    }

    fn measure_link(&mut self, link: Link, attachment: Attachment<'_>, server: SocketAddr) -> Result<()> {
        let &Pingpong { op, time, .. } = self.options;
        let mut client = Client::new(Station::open(attachment, self.options)?, server)?;
        for size in self.sizes.clone() {
            self.show_progress(link, size);
            let offer = client.greet(Hello { size, time, wants_region: op != Op::Send })?;
            ensure!(op == Op::Send || offer.region_len > 0, "the server offers no memory for one-sided operations");
            let limit = if op == Op::Send { offer.max_size } else { offer.region_len };
            if size as u64 > limit {
                let (size, limit) = (size_text(size), size_text(limit as usize));
                self.report.notes.push(format!("{size} is skipped: the server takes at most {limit}."));
                continue;
            }
            self.report.results.push(match op {
                Op::Send => measure(&mut Messages::new(&mut client, size), link, size, time),
                _ => measure(&mut OneSided::new(&mut client, op, size, offer.region_key)?, link, size, time),
            }?);
        }
        client.leave()?;
        self.report.stats.extend(client.station.stats_table().map(|table| StatsTable { transport: link, table }));
        Ok(())
    }

    fn show_progress(&self, link: Link, size: usize) {
        self.progress.set_message(format!("{} {}", link.name(), size_text(size)));
        self.progress.inc(1);
    }
}

//! Groups: the processes of one job, and the collective operations among them.
//!
//! [`launcher`] finds out how the process was started, and [`pmi`] or [`meeting`] gets it everyone's names.
//! [`collectives`] breaks each operation into steps, which [`channel`] carries out, blocking or not.

mod call;
mod channel;
mod collectives;
mod error;
mod launcher;
mod meeting;
mod pmi;
mod reduce;

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use zerocopy::IntoBytes;

use self::call::Call;
use self::channel::{Channel, Manner};
use self::collectives::Plan;
pub use self::error::GroupError;
use self::launcher::Launcher;
use self::meeting::Place;
use self::pmi::Pmi;
use super::{Domain, Element, Endpoint, Plain};
use crate::raw::{self, JobKey};
use crate::{Addr, AtomicOp, Deadline, SetupError};

/// A rank must fit the 16 bits that a call's tag has for it.
const MAX_SIZE: usize = 1 << 16;
/// How long past its deadline a member that is joining waits for an answer that should be on its way.
const GRACE: Duration = Duration::from_secs(5);

/// The processes of one job, numbered from 0, as one of them sees it.
///
/// Every member must call the same collective operations in the same order, with the same types and lengths. None
/// returns before all have called it. They run on an endpoint of their own, so they never match a receive of the
/// user's, and while they wait they drive the whole domain.
///
/// An error ends the group: the other members get one too, later operations repeat it, and the slice of the operation
/// that failed holds no useful values. To drop a future that has begun is such an error. The
/// [`endpoint`](Self::endpoint) stays usable.
///
/// ```
/// use std::time::Duration;
/// use ringfab::{AtomicOp, Domain, Group};
///
/// let (domain, patience) = (Domain::builder().interface("lo".parse()?).open()?, Duration::from_secs(60));
/// let mut group = Group::join(&domain, patience)?;
/// let mut members = [1u64];
/// group.all_reduce(&mut members, AtomicOp::Sum, patience)?;
/// assert_eq!(members, [group.size() as u64]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// A future borrows its slice:
///
/// ```compile_fail,E0505
/// async fn sum(group: &mut ringfab::Group, mut values: Vec<f32>) {
///     let summing = group.all_reduce_async(&mut values, ringfab::AtomicOp::Sum);
///     drop(values);
///     _ = summing.await;
/// }
/// ```
pub struct Group {
    channel: Channel,
    plan: Plan,
    endpoint: Endpoint,
    members: Vec<(SocketAddr, Addr)>,
}

/// The names of a member's two endpoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Card {
    user: SocketAddr,
    collective: SocketAddr,
}

impl Card {
    fn parse(text: &str) -> Option<Self> {
        let (user, collective) = text.split_once(',')?;
        let name = |text: &str| text.parse().ok().filter(|name: &SocketAddr| name.port() != 0);
        Some(Self { user: name(user)?, collective: name(collective)? })
    }
}

impl fmt::Display for Card {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{},{}", self.user, self.collective)
    }
}

impl Group {
    /// Joins the job that started this process, and returns once all its members have.
    ///
    /// That is a job of MPICH's `mpiexec`, of `srun --mpi=pmi2`, or of anything that sets torchrun's `RANK`,
    /// `WORLD_SIZE`, `MASTER_ADDR` and `MASTER_PORT`. With no launcher, the process is a group of one. Under the first
    /// two, a process can join once, and the members get a fresh job key unless the domain has one.
    ///
    /// # Errors
    /// [`GroupError::Absent`] at the deadline, and [`GroupError::Launch`] if the launcher offers no way to meet.
    pub fn join(domain: &Domain, deadline: impl Into<Deadline>) -> Result<Self, GroupError> {
        let deadline = instant(deadline.into());
        match Launcher::from_env()? {
            Launcher::None => Self::form(domain, 0, None, deadline, |own| Ok(vec![own])),
            Launcher::Meeting { rank, size, place } => Self::meet(domain, rank, size, &place, deadline),
            Launcher::Pmi(contact) => {
                let mut pmi = Pmi::open(&contact, deadline)?;
                let key = Some(pmi.share_key()?).filter(|_| !domain.raw.has_job_key());
                Self::form(domain, pmi.rank(), key.as_deref(), deadline, |own| pmi.exchange(own))
            }
        }
    }

    /// Joins a group of `size` members with no launcher. Rank 0 listens at `address` until all have come, in any order.
    ///
    /// # Errors
    /// [`GroupError::Absent`] at the deadline, and [`GroupError::Launch`] if the address is of no use, the rank is
    /// taken, or rank 0 was given another size.
    pub fn join_at(
        domain: &Domain,
        rank: usize,
        size: usize,
        address: impl ToSocketAddrs,
        deadline: impl Into<Deadline>,
    ) -> Result<Self, GroupError> {
        let deadline = instant(deadline.into());
        check_rank(rank, size)?;
        Self::meet(domain, rank, size, &Place::at(address)?, deadline)
    }

    fn meet(
        domain: &Domain,
        rank: usize,
        size: usize,
        place: &Place,
        deadline: Option<Instant>,
    ) -> Result<Self, GroupError> {
        Self::form(domain, rank, None, deadline, |own| place.meet(domain, rank, size, own, deadline))
    }

    fn form(
        domain: &Domain,
        rank: usize,
        key: Option<&str>,
        deadline: Option<Instant>,
        exchange: impl FnOnce(Card) -> Result<Vec<Card>, GroupError>,
    ) -> Result<Self, GroupError> {
        let endpoint = key.into_iter().fold(domain.endpoint(), |builder, key| builder.job_key(key)).open()?;
        let (queue, vector) = (domain.raw.completion_queue(0)?, domain.raw.address_vector()?);
        let mut config = raw::EndpointConfig::new(raw::EndpointKind::Reliable);
        config.bindings = raw::Bindings::to_queue(&queue);
        config.vector = Some(vector.clone());
        config.job_key = key.map(|key| JobKey::new(key.as_bytes()));
        let collective = domain.raw.endpoint(config)?;

        let cards = exchange(Card { user: endpoint.name(), collective: collective.name() })?;
        let member = |card: &Card| Ok((card.user, endpoint.0.addresses.insert(card.user)?));
        let members = cards.iter().map(member).collect::<Result<_, SetupError>>()?;
        let plan = Plan::new(rank, cards.len());
        let neighbour = |rank: usize| Ok((rank, vector.insert(cards[rank].collective)?));
        let neighbours = plan.neighbours().into_iter().map(neighbour).collect::<Result<_, SetupError>>()?;

        let mut group = Self { channel: Channel::new(rank, neighbours, collective, queue), plan, endpoint, members };
        let deadline = deadline.map(|deadline| deadline.max(Instant::now() + GRACE));
        group.block(Call::Join, &mut [], deadline.map_or(Deadline::Never, Deadline::At))?;
        Ok(group)
    }

    /// This process's number, below the [`size`](Self::size).
    pub fn rank(&self) -> usize {
        self.plan.rank()
    }

    /// How many members there are.
    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// An endpoint for the user's own messages, with every member in its address vector.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// The address by which the [`endpoint`](Self::endpoint) knows a member.
    ///
    /// # Panics
    /// If `rank` is not below the size.
    pub fn address(&self, rank: usize) -> Addr {
        self.members[rank].1
    }

    /// The name of a member's [`endpoint`](Self::endpoint).
    ///
    /// # Panics
    /// If `rank` is not below the size.
    pub fn name(&self, rank: usize) -> SocketAddr {
        self.members[rank].0
    }

    /// The rank behind an address, such as the source of a message.
    pub fn rank_of(&self, address: Addr) -> Option<usize> {
        // They were inserted in order into an empty vector.
        let rank = address.index()? as usize;
        (self.members.get(rank)?.1 == address).then_some(rank)
    }

    /// Waits until every member has called it.
    ///
    /// # Errors
    /// If a member is lost, gives up or calls something else, or at the deadline.
    pub fn barrier(&mut self, deadline: impl Into<Deadline>) -> Result<(), GroupError> {
        self.block(Call::Barrier, &mut [], deadline.into())
    }

    /// Copies the `values` of the member `root` into those of all the others.
    ///
    /// # Errors
    /// As for [`barrier`](Self::barrier), and if `root` is no member.
    pub fn broadcast<T: Plain>(
        &mut self,
        values: &mut [T],
        root: usize,
        deadline: impl Into<Deadline>,
    ) -> Result<(), GroupError> {
        self.block(Call::Broadcast(root), values.as_mut_bytes(), deadline.into())
    }

    /// Replaces each of the `values` by `op` over all members' values at that place. Every member gets the same bits.
    ///
    /// `Sum` and `Product` serve every type, and integers wrap around. `Min` and `Max` serve all but complex numbers,
    /// and pass over a NaN. The bitwise and logical operations serve integers.
    ///
    /// # Errors
    /// As for [`barrier`](Self::barrier), and for any other `op`.
    pub fn all_reduce<T: Element>(
        &mut self,
        values: &mut [T],
        op: AtomicOp,
        deadline: impl Into<Deadline>,
    ) -> Result<(), GroupError> {
        self.block(Call::AllReduce(T::DATATYPE, op), values.as_mut_bytes(), deadline.into())
    }

    /// Fills `all` with each member's `own`, in the order of their ranks.
    ///
    /// # Errors
    /// As for [`barrier`](Self::barrier), and unless `all` is [`size`](Self::size) times as long as `own`.
    pub fn all_gather<T: Plain>(
        &mut self,
        own: &[T],
        all: &mut [T],
        deadline: impl Into<Deadline>,
    ) -> Result<(), GroupError> {
        self.block(Call::AllGather(own.as_bytes()), all.as_mut_bytes(), deadline.into())
    }

    /// [`barrier`](Self::barrier) as a future.
    ///
    /// # Errors
    /// As for the blocking call.
    pub async fn barrier_async(&mut self) -> Result<(), GroupError> {
        self.run(Call::Barrier, &mut []).await
    }

    /// [`broadcast`](Self::broadcast) as a future. Like the other futures, it copies the values through the group's own
    /// buffers, a piece at a time.
    ///
    /// # Errors
    /// As for the blocking call.
    pub async fn broadcast_async<T: Plain>(&mut self, values: &mut [T], root: usize) -> Result<(), GroupError> {
        self.run(Call::Broadcast(root), values.as_mut_bytes()).await
    }

    /// [`all_reduce`](Self::all_reduce) as a future.
    ///
    /// # Errors
    /// As for the blocking call.
    pub async fn all_reduce_async<T: Element>(&mut self, values: &mut [T], op: AtomicOp) -> Result<(), GroupError> {
        self.run(Call::AllReduce(T::DATATYPE, op), values.as_mut_bytes()).await
    }

    /// [`all_gather`](Self::all_gather) as a future.
    ///
    /// # Errors
    /// As for the blocking call.
    pub async fn all_gather_async<T: Plain>(&mut self, own: &[T], all: &mut [T]) -> Result<(), GroupError> {
        self.run(Call::AllGather(own.as_bytes()), all.as_mut_bytes()).await
    }

    async fn run(&mut self, call: Call<'_>, data: &mut [u8]) -> Result<(), GroupError> {
        self.plan.run(&mut self.channel, Manner::Async, call, data).await
    }

    fn block(&mut self, call: Call<'_>, data: &mut [u8], deadline: Deadline) -> Result<(), GroupError> {
        let manner = Manner::Blocking(instant(deadline).map_or(Deadline::Never, Deadline::At));
        let running = pin!(self.plan.run(&mut self.channel, manner, call, data));
        match running.poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => unreachable!("a blocking step waits inside its poll"),
        }
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Group").field("rank", &self.rank()).field("size", &self.size()).finish_non_exhaustive()
    }
}

/// Fixes a deadline that is to cover several waits.
fn instant(deadline: Deadline) -> Option<Instant> {
    match deadline {
        Deadline::Never => None,
        Deadline::After(span) => Instant::now().checked_add(span),
        Deadline::At(instant) => Some(instant),
    }
}

/// What is left until a deadline.
fn left(deadline: Option<Instant>) -> Duration {
    deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()))
}

fn check_rank(rank: usize, size: usize) -> Result<(), GroupError> {
    if rank < size && size <= MAX_SIZE {
        return Ok(());
    }
    Err(GroupError::Launch(format!(
        "there is no rank {rank} of {size}: ranks count from 0, and a group has 1 to {MAX_SIZE} members"
    )))
}

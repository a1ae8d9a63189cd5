//! Carries out the steps of collective operations, and spreads word of a failure.
//!
//! Only a step that needs a member finds that it has gone, so one that leaves after its last operation harms nobody.
//! Whoever fails tells its neighbours why before it does anything else, and they tell theirs.
#![allow(unsafe_code)]

use std::future::poll_fn;
use std::ops::Range;
use std::task::Poll;

use zerocopy::{FromBytes, IntoBytes};

use super::GroupError;
use super::call::Notice;
use super::reduce::Kernel;
use crate::raw::{Completion, CompletionQueue, Endpoint, Flags, Operation, Segment};
use crate::safe::parting::may_be_on_executor;
use crate::{Addr, CompletionFlags, Deadline, Fault, PostError, WaitError};

/// The contexts of notices. Those of a step's operations are the peer's rank.
const HEARING: u64 = u64::MAX;
const TELLING: u64 = u64::MAX - 1;
/// Marks the contexts of a step's send and receive, but not that of an inject.
const LENT: u64 = 1 << 32;
/// How often a notice is offered to a busy domain. A neighbour that gets none learns of the end when this member closes.
const TELLING_TRIES: usize = 1_000;
/// Futures give other tasks a turn after this many steps, even if none had to wait.
const STEPS_PER_YIELD: u32 = 16;

/// How a step waits.
#[derive(Clone, Copy)]
pub(super) enum Manner {
    /// Inside its poll. Its future is never left pending, so it can lend the caller's memory.
    Blocking(Deadline),
    /// By its future, which may be forgotten, so it lends only the channel's own memory.
    Async,
}

/// What becomes of the bytes that a step receives.
#[derive(Clone, Copy)]
pub(super) enum Merge {
    /// They take the place of ours, which the same step must not send.
    Replace,
    OursFirst(Kernel),
    TheirsFirst(Kernel),
}

pub(super) struct Channel {
    /// It comes before the buffers, so that it is closed before they are freed.
    endpoint: Option<Endpoint>,
    queue: CompletionQueue,
    /// These are lent until their operation ends. If a step fails first, no other ever touches them.
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
    /// Lent to the receive for notices, while `is_listening`.
    heard: Vec<u8>,
    /// Written once, and then lent for good.
    told: Vec<u8>,
    is_listening: bool,
    /// A pending operation may hold the caller's memory.
    has_borrowed: bool,
    rank: usize,
    /// By rank.
    neighbours: Vec<(usize, Addr)>,
    inject_bytes: usize,
    /// How many operations have ended well.
    turn: u64,
    is_in_turn: bool,
    /// The notice for the earliest turn, which may be yet to come.
    notice: Option<Notice>,
    failure: Option<GroupError>,
}

impl Channel {
    pub(super) fn new(rank: usize, neighbours: Vec<(usize, Addr)>, endpoint: Endpoint, queue: CompletionQueue) -> Self {
        Self {
            inject_bytes: endpoint.domain().limits().inject_bytes,
            endpoint: Some(endpoint),
            queue,
            outgoing: Vec::new(),
            incoming: Vec::new(),
            heard: vec![0; size_of::<Notice>()],
            told: Vec::new(),
            is_listening: false,
            has_borrowed: false,
            rank,
            neighbours,
            turn: 0,
            is_in_turn: false,
            notice: None,
            failure: None,
        }
    }

    /// Starts an operation, unless the group has ended or the call is so bad that it has no tag.
    #[inline]
    pub(super) fn begin(&mut self, manner: Manner, tag: Result<u64, GroupError>) -> Result<Turn<'_>, GroupError> {
        // The last operation failed, or its future was forgotten.
        if self.is_in_turn {
            return Err(self.abandon(None));
        }
        self.is_in_turn = true;
        match (self.due_notice(), tag) {
            (_, Err(error)) => Err(self.abandon(Some(error))),
            (Some(notice), _) => Err(self.fail(notice, None)),
            (None, Ok(tag)) => Ok(Turn { channel: self, manner, tag, steps: 0 }),
        }
    }

    #[inline]
    fn due_notice(&self) -> Option<Notice> {
        self.notice.filter(|notice| notice.turn <= self.turn)
    }

    #[inline]
    fn operation(&self, rank: usize, tag: u64) -> Operation {
        let place = self.neighbours.partition_point(|&(neighbour, _)| neighbour < rank);
        let mut operation = Operation::new(self.neighbours[place].1, rank as u64);
        (operation.flags, operation.tag) = (Flags::TAGGED, tag);
        operation
    }

    /// Posts the receive for notices, if it is not posted.
    #[inline]
    fn listen(&mut self) -> Result<(), PostError> {
        if let (false, Some(endpoint)) = (self.is_listening, &self.endpoint) {
            let segment = Segment::of_mut(&mut self.heard);
            // SAFETY: `heard` outlives the endpoint, and is not touched while `is_listening`.
            unsafe { endpoint.receiver().receive(&Operation::new(Addr::ANY, HEARING), &[segment]) }?;
            self.is_listening = true;
        }
        Ok(())
    }

    /// Takes in the end of the receive for notices.
    #[cold]
    fn hear(&mut self, completion: &Completion) {
        self.is_listening = false;
        if completion.fault.is_none()
            && let Some(Ok(notice)) = self.heard.get(..completion.len).map(Notice::read_from_bytes)
            && self.notice.is_none_or(|known| notice.turn < known.turn)
        {
            self.notice = Some(notice);
        }
    }

    /// A neighbour that left because the group had ended said so first, and is not to blame.
    #[cold]
    fn lose(&mut self, rank: usize, fault: Fault) -> GroupError {
        while self.due_notice().is_none() {
            _ = self.listen();
            match self.queue.read() {
                Some(completion) if completion.context == HEARING => self.hear(&completion),
                Some(_) => {}
                None => return self.fail(Notice::lost(self.turn, rank, fault), Some(GroupError::Lost { rank, fault })),
            }
        }
        self.abandon(None)
    }

    /// Ends the group for a reason of this member's own, unless another is known.
    #[cold]
    fn abandon(&mut self, error: Option<GroupError>) -> GroupError {
        self.fail(self.due_notice().unwrap_or(Notice::abandoned(self.turn, self.rank)), error)
    }

    /// Ends the group, if it has not ended, and takes back the caller's memory. `error` says more than `notice` can.
    #[cold]
    fn fail(&mut self, notice: Notice, error: Option<GroupError>) -> GroupError {
        if let (None, Some(endpoint)) = (&self.failure, &self.endpoint)
            && self.told.is_empty()
        {
            self.told = notice.as_bytes().to_vec();
            for &(_, address) in &self.neighbours {
                // SAFETY: `told` outlives the endpoint, and is never written again.
                let tell = || unsafe { endpoint.send(&Operation::new(address, TELLING), &[Segment::of(&self.told)]) };
                for _ in (0..TELLING_TRIES).take_while(|_| tell() == Err(PostError::Busy)) {
                    endpoint.domain().progress();
                }
            }
        }
        if let (true, Some(endpoint)) = (std::mem::take(&mut self.has_borrowed), &self.endpoint) {
            let mut inside = endpoint.domain().enter();
            // A step may both send to a neighbour and receive from it.
            for &(rank, _) in self.neighbours.iter().chain(&self.neighbours) {
                inside.expire(endpoint.receiver().target(), LENT | rank as u64);
            }
        }
        self.failure.get_or_insert_with(|| error.unwrap_or_else(|| notice.error())).clone()
    }
}

impl Drop for Channel {
    /// No executor's thread waits for the close. Only the channel's own buffers can still be lent, and they go along.
    fn drop(&mut self) {
        if let Some(endpoint) = self.endpoint.take_if(|endpoint| may_be_on_executor(endpoint.domain())) {
            let buffers = [&mut self.outgoing, &mut self.incoming, &mut self.heard, &mut self.told].map(std::mem::take);
            endpoint.clone().close_later(Box::new((endpoint, buffers)));
        }
    }
}

/// One collective operation. To drop it before its [`end`](Self::end) ends the group.
pub(super) struct Turn<'a> {
    channel: &'a mut Channel,
    manner: Manner,
    tag: u64,
    steps: u32,
}

/// The peers whose part in a step is not over.
#[derive(Default)]
struct Awaited {
    receiver: Option<usize>,
    sender: Option<usize>,
}

impl Turn<'_> {
    #[inline]
    pub(super) fn end(self) {
        self.channel.turn += 1;
        self.channel.is_in_turn = false;
    }

    /// Ends the group because of this member's own `error`.
    pub(super) fn refuse(&mut self, error: GroupError) -> GroupError {
        self.channel.abandon(Some(error))
    }

    /// Sends a part of `data` to one neighbour while it receives a part from another, or the same.
    #[inline]
    pub(super) async fn step(
        &mut self,
        data: &mut [u8],
        send: Option<(usize, Range<usize>)>,
        receive: Option<(usize, Range<usize>, Merge)>,
    ) -> Result<(), GroupError> {
        let lends = matches!(self.manner, Manner::Blocking(_));
        let is_in_place = lends && matches!(receive, Some((.., Merge::Replace)));
        let (sent, received) =
            (send.as_ref().map_or(0..0, |it| it.1.clone()), receive.as_ref().map_or(0..0, |it| it.1.clone()));
        self.steps = self.steps.wrapping_add(1);
        if !lends && self.steps.is_multiple_of(STEPS_PER_YIELD) {
            yield_now().await;
        }

        let (source, mut target): (&[u8], Option<&mut [u8]>) = match is_in_place && !received.is_empty() {
            false => (&data[sent], None),
            true if sent.end <= received.start => {
                let (before, after) = data.split_at_mut(received.start);
                (&before[sent], Some(&mut after[..received.len()]))
            }
            true => {
                let (before, after) = data.split_at_mut(sent.start);
                (&after[..sent.len()], Some(&mut before[received.clone()]))
            }
        };
        let mut awaited = Awaited::default();
        // The send goes first, so that the receive is posted while it travels.
        if let Some((rank, _)) = send {
            // SAFETY: a step that lends is polled once, in which it sees the send end or `fail` ends it.
            while let Err(error) = unsafe { self.send(rank, source, lends, &mut awaited) } {
                self.bear(error, rank, &mut awaited, received.len()).await?;
            }
        }
        if let Some((rank, ..)) = receive {
            // SAFETY: there is a target only in a step that lends, as above.
            while let Err(error) = unsafe { self.receive(rank, target.as_deref_mut(), received.len()) } {
                self.bear(error, rank, &mut awaited, received.len()).await?;
            }
            awaited.sender = Some(rank);
        }
        while let Some(rank) = awaited.sender.or(awaited.receiver) {
            if let Err(error) = self.channel.listen() {
                self.bear(error, rank, &mut awaited, received.len()).await?;
                continue;
            }
            let completion = match self.manner {
                Manner::Blocking(deadline) => self.wait(deadline, rank)?,
                Manner::Async => {
                    self.channel.queue.wait_async().await;
                    self.channel.queue.read()
                }
            };
            if let Some(completion) = &completion {
                self.take(completion, &mut awaited, received.len())?;
            }
        }
        self.channel.has_borrowed = false;

        if let (Some((.., merge)), false) = (receive, is_in_place) {
            let (theirs, ours) = (&mut self.channel.incoming[..received.len()], &mut data[received]);
            match merge {
                Merge::Replace => ours.copy_from_slice(theirs),
                Merge::OursFirst(kernel) => kernel(ours, theirs),
                Merge::TheirsFirst(kernel) => {
                    kernel(theirs, ours);
                    ours.copy_from_slice(theirs);
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// If it `lends`, `bytes` must stay as they are until the send ends.
    #[inline]
    unsafe fn send(&mut self, rank: usize, bytes: &[u8], lends: bool, awaited: &mut Awaited) -> Result<(), PostError> {
        let channel = &mut *self.channel;
        let (mut operation, endpoint) = (channel.operation(rank, self.tag), channel.endpoint.as_ref().expect(OPEN));
        if bytes.len() <= channel.inject_bytes {
            return endpoint.inject(&operation, bytes);
        }
        if !lends {
            bytes.clone_into(&mut channel.outgoing);
        }
        operation.context |= LENT;
        channel.has_borrowed |= lends;
        // SAFETY: the caller lends `bytes`; `outgoing` outlives the endpoint, and is left alone until this step is over.
        unsafe { endpoint.send(&operation, &[Segment::of(if lends { bytes } else { &channel.outgoing })]) }?;
        awaited.receiver = Some(rank);
        Ok(())
    }

    /// Takes the peer's next message whatever its tag, which is checked afterwards.
    ///
    /// # Safety
    /// A `target` must be left alone until the receive ends.
    #[inline]
    unsafe fn receive(&mut self, rank: usize, target: Option<&mut [u8]>, len: usize) -> Result<(), PostError> {
        let channel = &mut *self.channel;
        let (mut operation, endpoint) = (channel.operation(rank, 0), channel.endpoint.as_ref().expect(OPEN));
        (operation.ignore, operation.context) = (u64::MAX, operation.context | LENT);
        channel.has_borrowed |= target.is_some();
        if target.is_none() && channel.incoming.len() < len {
            channel.incoming.resize(len, 0);
        }
        let segment = Segment::of_mut(target.unwrap_or_else(|| &mut channel.incoming[..len]));
        // SAFETY: the caller lends `target`; `incoming` outlives the endpoint, and is left alone until this step is over.
        unsafe { endpoint.receiver().receive(&operation, &[segment]) }
    }

    #[inline]
    fn wait(&mut self, deadline: Deadline, awaited: usize) -> Result<Option<Completion>, GroupError> {
        let (channel, mut first) = (&mut *self.channel, None);
        match channel.queue.wait_read_with(1, 1, deadline, |_, completion| first = Some(*completion)) {
            Ok(Ok(_)) => Ok(first),
            Ok(Err(_)) => Ok(channel.queue.read()),
            Err(WaitError::TimedOut) => Err(channel.fail(Notice::timed_out(channel.turn, channel.rank, awaited), None)),
            Err(error) => Err(channel.abandon(Some(error.into()))),
        }
    }

    /// Sits out back-pressure. Any other refusal ends the group.
    #[cold]
    async fn bear(
        &mut self,
        error: PostError,
        rank: usize,
        awaited: &mut Awaited,
        len: usize,
    ) -> Result<(), GroupError> {
        if error != PostError::Busy {
            return Err(self.refuse(error.into()));
        }
        match self.manner {
            Manner::Blocking(Deadline::At(deadline)) if deadline <= std::time::Instant::now() => {
                return Err(self.channel.fail(Notice::timed_out(self.channel.turn, self.channel.rank, rank), None));
            }
            Manner::Blocking(_) => std::thread::yield_now(),
            Manner::Async => yield_now().await,
        }
        self.channel.queue.read().map_or(Ok(()), |completion| self.take(&completion, awaited, len))
    }

    /// Takes in a completion, in a step that is to receive `len` bytes.
    #[inline]
    fn take(&mut self, completion: &Completion, awaited: &mut Awaited, len: usize) -> Result<(), GroupError> {
        let channel = &mut *self.channel;
        if completion.context == HEARING {
            channel.hear(completion);
            return channel.due_notice().map_or(Ok(()), |notice| Err(channel.fail(notice, None)));
        }
        let (rank, is_receive) =
            ((completion.context & !LENT) as usize, completion.flags.contains(CompletionFlags::RECEIVE));
        match completion.fault {
            None | Some(Fault::Truncated) if is_receive && completion.tag != self.tag => {
                let notice = Notice::mismatch(channel.turn, [channel.rank, rank], [self.tag, completion.tag]);
                return Err(channel.fail(notice, None));
            }
            Some(fault) => return Err(channel.lose(rank, fault)),
            None if !is_receive => awaited.receiver = None,
            None if completion.len == len => awaited.sender = None,
            None => return Err(channel.lose(rank, Fault::Protocol)),
        }
        Ok(())
    }
}

const OPEN: &str = "only a drop takes the endpoint";

impl Drop for Turn<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.channel.is_in_turn {
            self.channel.abandon(None);
        }
    }
}

async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|task| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        task.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

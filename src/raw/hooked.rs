//! A domain's stack of hooks.

use std::any::Any;
use std::fmt;
use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use ringfab_core::unwinding::contain;
use ringfab_providers::hooks::{Activity, Faults, Hook, Object, ObjectKind, Post, Stats, Trace, Verdict};
use ringfab_std::sys::monotonic;

use super::Error;
use super::lock::hold;
use super::settings::HOOKS;

pub(super) trait Stacked: Hook + Any + Send {}

impl<H: Hook + Any + Send> Stacked for H {}

pub(super) fn new_object(kind: ObjectKind) -> Object {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    // Relaxed: the numbers only have to differ.
    Object { kind, number: NEXT.fetch_add(1, Ordering::Relaxed) }
}

/// It has a lock of its own, taken last, because the engine's sinks and counter updates reach it too.
pub(super) struct Hooks {
    stack: Mutex<Vec<Box<dyn Stacked>>>,
    pub(super) prints_stats: bool,
}

impl Hooks {
    /// The hooks that the environment names, around those chosen in code; `None` if there are none.
    pub(super) fn around(in_code: Vec<Box<dyn Stacked>>) -> Result<Option<Self>, Error> {
        let tighten = |text: String, mark| text.split(mark).map(str::trim).collect::<Vec<_>>().join(mark);
        let text = [":", "="].into_iter().fold(HOOKS.text().to_lowercase(), tighten);
        let names = || text.split(',').flat_map(str::split_whitespace);
        let mut stack = names().map(named_hook).collect::<Result<Vec<_>, _>>()?;
        stack.extend(in_code);
        let prints_stats = names().any(|name| name == "stats");
        Ok((!stack.is_empty()).then(|| Self { stack: Mutex::new(stack), prints_stats }))
    }

    pub(super) fn admit(&self, post: &Post) -> Verdict {
        let objection = |hook: &mut Box<dyn Stacked>| contain(|| hook.admit(post)).filter(|it| *it != Verdict::Pass);
        hold(&self.stack).iter_mut().find_map(objection).unwrap_or(Verdict::Pass)
    }

    pub(super) fn withhold(&self, queue: Object) -> bool {
        hold(&self.stack).iter_mut().any(|hook| contain(|| hook.withhold(queue)) == Some(true))
    }

    #[inline(never)]
    pub(super) fn observe(&self, activity: &Activity<'_>) {
        let mut stack = hold(&self.stack);
        let now = monotonic().as_nanos() as u64;
        stack.iter_mut().for_each(|hook| _ = contain(|| hook.observe(now, activity)));
    }

    pub(super) fn with<H: Any, R>(&self, visit: impl FnOnce(&mut H) -> R) -> Option<R> {
        hold(&self.stack).iter_mut().find_map(|hook| (&mut **hook as &mut dyn Any).downcast_mut()).map(visit)
    }
}

impl Drop for Hooks {
    fn drop(&mut self) {
        hold(&self.stack).drain(..).for_each(|hook| _ = contain(|| drop(hook)));
    }
}

fn named_hook(text: &str) -> Result<Box<dyn Stacked>, Error> {
    match text.split_once(':').unwrap_or((text, "")) {
        ("trace", "") => Ok(Box::new(Trace::new(StandardError::default()))),
        ("stats", "") => Ok(Box::new(Stats::new())),
        ("faults", options) => match options.parse::<Faults>() {
            Ok(faults) => Ok(Box::new(faults)),
            Err(error) => Err(HOOKS.refuse(format!("{error}, not {text:?}"))),
        },
        _ => Err(HOOKS.refuse(format!("{text:?} is not a hook; there are trace, stats and faults"))),
    }
}

/// Writes whole lines, each marked with the process, so that the ranks of a job can share a terminal.
#[derive(Default)]
pub(super) struct StandardError {
    unfinished: String,
}

impl fmt::Write for StandardError {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for piece in text.split_inclusive('\n') {
            if self.unfinished.is_empty() {
                write!(self.unfinished, "ringfab[{}] ", std::process::id())?;
            }
            self.unfinished.push_str(piece);
            if piece.ends_with('\n') {
                let written = std::io::stderr().write_all(self.unfinished.as_bytes());
                self.unfinished.clear();
                written.map_err(|_| fmt::Error)?;
            }
        }
        Ok(())
    }
}

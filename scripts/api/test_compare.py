"""The comparison, on a small facade that re-exports from a sibling crate."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

from compare import Api

FACADE = """
pub use ringfab_core::{Link, Queue, State};
pub mod plumbing { pub struct Router; }
"""
SIBLING = """
pub struct Queue<T>(T);
pub struct Guard(u8);
pub enum State { Idle, Open }
pub trait Link { fn flush(&self); }
impl<T: Copy> Queue<T> {
    pub fn push(&self, _value: T, _count: u32) {}
    pub const fn len(&self) -> usize { 0 }
    pub fn lock(&self) -> Guard { Guard(0) }
}
impl Guard { pub fn release(self) {} }
impl<T: Copy + Sync> Default for Queue<T> { fn default() -> Self { loop {} } }
"""


def api(facade: str, sibling: str, earlier: Api | None) -> Api:
    with tempfile.TemporaryDirectory() as directory:

        def run(tool: str, crate: str, source: str, *options: str) -> None:
            command = [tool, "-", "--edition=2024", "--crate-type=lib", f"--crate-name={crate}", "-Awarnings", *options]
            environment = os.environ | {"RUSTC_BOOTSTRAP": "1"}
            subprocess.run([*command, "--out-dir", directory], input=source.encode(), env=environment, check=True)

        as_json = ("-Zunstable-options", "--output-format=json", "--document-hidden-items")
        run("rustc", "ringfab_core", sibling, "--emit=metadata")
        run("rustdoc", "ringfab_core", sibling, *as_json)
        run("rustdoc", "ringfab", facade, *as_json, f"--extern=ringfab_core={directory}/libringfab_core.rmeta")
        return Api(Path(directory), earlier)


class Comparison(unittest.TestCase):
    old: Api

    @classmethod
    def setUpClass(cls) -> None:
        cls.old = api(FACADE, SIBLING, None)

    def lost(self, facade: str, sibling: str) -> str:
        return "\n".join(self.old.lost_in(api(facade, sibling, self.old)))

    def test_an_impl_may_ask_for_less_and_not_for_more(self) -> None:
        self.assertNotIn("impl ", self.lost(FACADE, SIBLING.replace("Copy + Sync", "Copy")))
        self.assertIn("impl ", self.lost(FACADE, SIBLING.replace("Copy + Sync", "Copy + Sync + Send")))

    def test_each_break_in_a_sibling_is_found(self) -> None:
        for before, after, fact in [
            ("pub fn push", "fn push", "fn ringfab::Queue<T0>::push("),
            ("_count: u32", "_count: u64", "push(self: &ringfab::Queue<T0>, T0, u32)"),
            ("T: Copy", "T: Copy + Send", "::push("),
            ("const fn len", "fn len", "len is const"),
            ("pub fn push", "pub unsafe fn push", "push is safe"),
            ("Queue<T>(T)", "Queue<T>(*mut T)", "Send for ringfab::Queue<T0>"),
            ("Idle, Open", "Idle, Open, Closed", "has only the variants Idle, Open"),
            ("fn flush(&self);", "fn flush(&self); fn close(&self);", "needs only (flush)"),
            ("pub fn release", "fn release", "fn Guard::release"),
        ]:
            with self.subTest(after):
                self.assertIn(fact, self.lost(FACADE, SIBLING.replace(before, after)))

    def test_a_dropped_re_export_is_found(self) -> None:
        self.assertIn("ringfab::State is", self.lost(FACADE.replace(", State", ""), SIBLING))

    def test_an_item_may_be_hidden_moved_renamed_or_added_to(self) -> None:
        facade = """
            pub use ringfab_core::{Fifo, Link, State};
            pub type Queue<T> = Fifo<T>;
            #[doc(hidden)] pub mod plumbing { pub use ringfab_core::Router; }
        """
        sibling = SIBLING.replace("Queue", "Fifo").replace("fn flush(&self);", "fn flush(&self); fn close(&self) {}")
        self.assertEqual(self.lost(facade, sibling + "#[doc(hidden)] pub struct Router;"), "")

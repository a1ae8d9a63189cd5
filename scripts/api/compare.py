"""Lists what a program may rely on in one build of `ringfab`, and fails if another build lacks any of it.

usage: compare.py OLD NEW, two directories of rustdoc's JSON

The published checkers read one crate at a time, and so miss all that `ringfab` re-exports from its siblings.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

from crates import Item, Json, exports, load
from spelling import Scope

# Stable Rust cannot name these.
UNSTABLE_TRAITS = {"Freeze", "UnsafeUnpin", "StructuralPartialEq", "TrivialClone"}


class Api:
    """A public API as a set of facts, each a line of text."""

    def __init__(self, directory: Path, earlier: "Api | None" = None) -> None:
        family = load(directory)
        self.exports = sorted(exports(family["ringfab"].root, "ringfab"), key=lambda it: (it[0].count(":"), it[0]))
        known = {path for path, _ in earlier.exports} if earlier else set()
        # An item goes by its shortest path. A path that is new does not count, while it has an old one.
        self.names: dict[Item, str] = {}
        for path, item in sorted(self.exports, key=lambda it: it[0] not in known):
            if isinstance(item, Item):
                self.names.setdefault(item, path)
        self.reached = set(self.names)
        self.facts = {f"{path} is {self.name_of(it) if isinstance(it, Item) else it}" for path, it in self.exports}
        self.auto_traits: dict[str, str] = {}

        # A type with no public path is in the API too, once a signature hands it out.
        described: set[Item] = set()
        impls = [impl for crate in family.values() for impl in crate.impls()]
        while fresh := (self.reached | set(filter(self.is_usable, impls))) - described:
            for item in fresh:
                self.facts.update(self.describe(item))
            described |= fresh

    def lost_in(self, later: "Api") -> list[str]:
        # Rustdoc works out no auto traits for a hidden type.
        hidden = {name for item, name in later.names.items() if "doc(hidden)" in str(item.json["attrs"])}
        lost = (fact for fact in self.facts - later.facts if self.auto_traits.get(fact) not in hidden)
        return sorted(fact for fact in lost if not any(is_wider(other, fact) for other in later.facts - self.facts))

    def name_of(self, item: Item) -> str:
        if item.kind != "trait":
            self.reached.add(item)
        return self.names.get(item, item.name)

    def is_usable(self, impl: Item) -> bool:
        trait, mentioned = impl.inner["trait"], set()
        if impl.inner["blanket_impl"] or impl.inner["is_negative"] or trait and trait["path"] in UNSTABLE_TRAITS:
            return False

        def note(item: Item) -> str:
            mentioned.add(item)
            return ""

        scope = Scope(impl.crate, note, {})
        spelled = scope.type(impl.inner["for"]) + (scope.path(trait) if trait else "")
        return mentioned <= self.reached and "(hidden)" not in spelled

    def describe(self, item: Item) -> Iterator[str]:
        scope, inner = Scope(item.crate, self.name_of, {}), item.inner
        if item.kind in ("function", "constant", "static"):
            yield from self.member(item, self.name_of(item), scope)
        if item.kind not in ("impl", "struct", "enum", "union", "trait", "type_alias"):
            return
        scope = scope.within(inner["generics"])
        conditions = scope.conditions(inner["generics"])
        if item.kind == "impl":
            yield from self.implementation(item, scope, conditions)
            return
        name = self.name_of(item)
        yield f"{item.kind} {name}{scope.declared(inner['generics'])}{conditions}"
        yield from (f"{name} has {it}" for it in item.json["attrs"] if isinstance(it, dict) and "repr" in it)
        if item.kind == "type_alias":
            yield f"{name} = {scope.type(inner['type'])}"
        elif item.kind == "trait":
            yield from self.trait(item, name, scope)
        elif item.kind == "enum":
            variants = item.children(inner["variants"])
            if "non_exhaustive" not in item.json["attrs"]:
                yield f"{name} has only the variants {', '.join(variant.name for variant in variants)}"
            for variant in variants:
                number = variant.inner["discriminant"]
                yield f"{name}::{variant.name}" + (f" = {number['value']}" if number else "")
                yield from self.fields(variant, f"{name}::{variant.name}", scope)
        else:
            yield from self.fields(item, name, scope)

    def fields(self, item: Item, name: str, scope: Scope) -> Iterator[str]:
        shape: Json = item.inner.get("kind", {"union": item.inner})
        [body] = shape.values() if isinstance(shape, dict) else [[]]
        ids = body if isinstance(body, list) else body["fields"]
        is_whole = None not in body if isinstance(body, list) else not body["has_stripped_fields"]
        fields = item.children(ids)
        yield from (f"{name}.{field.name}: {scope.type(field.inner)}" for field in fields)
        if is_whole and "non_exhaustive" not in item.json["attrs"]:
            yield f"{name} has only the fields ({', '.join(sorted(field.name for field in fields))})"

    def trait(self, item: Item, name: str, scope: Scope) -> Iterator[str]:
        members = item.children(item.inner["items"])
        for member in members:
            yield from self.member(member, f"{name}::{member.name}", scope)
        bounds = item.inner["bounds"]
        parents = [(it, item.crate.find(it["trait_bound"]["trait"]["id"])) for it in bounds if "trait_bound" in it]
        public = [bound for bound, parent in parents if parent in self.names or isinstance(parent, str)]
        yield from (f"{name}: {scope.bound(bound)}" for bound in public)
        if item.inner["is_dyn_compatible"]:
            yield f"{name} can be dyn"
        is_sealed = len(public) < len(parents)
        if not is_sealed:
            needed = ", ".join(sorted(member.name for member in members if not has_default(member)))
            yield f"{'unsafe ' * item.inner['is_unsafe']}{name}: {scope.bounds(bounds)} needs only ({needed})"

    def implementation(self, impl: Item, scope: Scope, conditions: str) -> Iterator[str]:
        owner = scope.parameters["Self"] = scope.type(impl.inner["for"])
        members = impl.children(impl.inner["items"])
        if trait := impl.inner["trait"]:
            name, owner = owner.partition("<")[0], f"impl {scope.path(trait)} for {owner}"
            if impl.inner["is_synthetic"]:
                self.auto_traits[owner + conditions] = name
            yield owner + conditions
            members = [member for member in members if member.kind == "assoc_type"]
        for member in members:
            yield from (fact + conditions for fact in self.member(member, f"{owner}::{member.name}", scope))

    def member(self, item: Item, name: str, scope: Scope) -> Iterator[str]:
        if item.kind != "function":
            yield f"{item.kind} {name}: {scope.type(item.inner['type'])}"
            return
        header, generics = item.inner["header"], item.inner["generics"]
        scope = scope.within(generics)
        signature = scope.declared(generics) + scope.signature(item.inner["sig"]) + scope.conditions(generics)
        yield f"{'async ' * header['is_async']}fn {name}{signature}"
        if header["is_const"]:
            yield f"{name} is const"
        if not header["is_unsafe"]:
            yield f"{name} is safe"


def is_wider(new: str, old: str) -> bool:
    """Whether two facts are the same impl, and the new one asks for fewer conditions."""
    (new_impl, _, asked), (old_impl, _, given) = new.partition(" where "), old.partition(" where ")
    is_same_impl = new_impl == old_impl and new_impl.startswith("impl ")
    return is_same_impl and set(asked.split(", ")) - {""} <= set(given.split(", "))


def has_default(member: Item) -> bool:
    return bool(member.inner[{"function": "has_body", "assoc_type": "type", "assoc_const": "value"}[member.kind]])


def main(old_directory: str, new_directory: str) -> int:
    old = Api(Path(old_directory))
    lost = old.lost_in(Api(Path(new_directory), old))
    for fact in lost:
        print(f"no longer so: {fact}")
    print(f"{len(old.facts) - len(lost)} of {len(old.facts)} facts about {len(old.exports)} public paths still hold")
    return 1 if lost else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
